#include "passes/decode/appending.h"

#include <algorithm>

#include "ir/indexing.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {

std::vector<Append> find_appends(const ir::Graph& graph, std::span<const size_t> candidates) {
  std::vector<Append> appends;
  if (ir::has_control(graph) || !ir::written_inputs(graph).empty()) return appends;
  const ir::PerValue<int> uses = ir::count_uses(graph);
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    const Value input = graph.inputs[index];
    if (std::ranges::count(candidates, index) == 0 || uses[input] != 1) continue;
    const auto extends_it = [&](Value node) { return node.is<ir::Concat>() && node.input() == input; };
    if (std::ranges::count_if(graph.outputs, extends_it) != 1) continue;
    const auto output = std::ranges::find_if(graph.outputs, extends_it);
    appends.push_back({index, static_cast<size_t>(output - graph.outputs.begin()), output->as<ir::Concat>()->axis});
  }
  return appends;
}

ir::Graph append_in_place(const ir::Graph& graph, std::span<const Append> appends) {
  ir::Builder b;
  copy_requirements(graph, b);
  ir::PerValue<const Append*> append_of(graph);
  for (const Append& append : appends) {
    const Value input = graph.inputs[append.input];
    append_of[input] = append_of[graph.outputs[append.output]] = &append;
    b.input(input.as<ir::Input>()->name + ".length", {DType::kU8, {input.size(append.axis), 0}});
  }
  ir::PerValue<Value> rebuilt(graph);
  std::vector<Value> buffers(appends.size());
  for (const Value node : graph.nodes) {
    b.set_origin_like(node);
    const std::vector<Value> in = rebuilt.of(node.inputs());
    const Append* append = append_of[node];
    if (append == nullptr) {
      rebuilt[node] = b.emit(node.op(), in);
    } else if (const auto* input = node.as<ir::Input>()) {
      const ir::Expr capacity = ir::Expr::symbol("capacity_" + std::to_string(append->input), {0, sym::kUnbounded});
      rebuilt[node] =
          b.emit(ir::Input{input->name, {node.dtype(), ir::with_size(node.shape(), append->axis, capacity)}, true});
    } else {
      const ir::Array added(b, b.concat({in.begin() + 1, in.end()}, append->axis));
      const ir::Array buffer = with_slice({b, in[0]}, append->axis, node.input().size(append->axis), 1, added);
      buffers[append - appends.data()] = buffer;
      rebuilt[node] = buffer.slice(append->axis, 0, node.size(append->axis));
    }
  }
  std::vector<Value> outputs = rebuilt.of(graph.outputs);
  for (const Append& append : appends) outputs[append.output] = b.constant({DType::kU8, 0}, {0});
  outputs.insert(outputs.end(), buffers.begin(), buffers.end());
  return std::move(b).finish(outputs);
}

}  // namespace lowbeam::passes
