#include "passes/lower/join_projections.h"

#include <algorithm>

#include "ir/array.h"
#include "ir/quantization.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

/// Reading more than this takes longer than launching a kernel several times over.
constexpr int64_t kMaxBytes = 16 << 20;

/// The operands that have an element, or a column, for each column of the result.
std::vector<Value> parts_of(Value matmul) {
  const Value right = matmul.input(1);
  std::vector<Value> parts = ir::is_fused_operand(right) ? right.inputs() : std::vector{right};
  if (matmul.is<ir::Linear>()) parts.push_back(matmul.input(2));
  return parts;
}

/// Only a weight that nothing else reads can be moved into a concat without being held twice. The columns are whole
/// multiples of 16 bytes, so that each slice of the result is aligned.
bool can_be_joined(Value node, const ir::PerValue<int>& uses) {
  if ((!node.is<ir::MatMul>() && !node.is<ir::Linear>()) || node.input(1).rank() != 2) return false;
  const std::vector<Value> parts = parts_of(node);
  const Value weight = ir::weight_beneath(parts[0]);
  if (!weight || uses[weight] != 1 || uses[node.input(1)] != 1 || !ir::is_static(parts[0].shape())) return false;
  const auto is_per_column = [&](Value part) {
    return part.is<ir::Constant>() || (ir::weight_beneath(part) && part.size(-1) == node.size(-1));
  };
  return std::ranges::all_of(parts, is_per_column) && sym::mod(node.size(-1), 8) == 0 &&
         parts[0].type().size_in_bytes().constant_term() <= kMaxBytes;
}

bool are_alike(Value a, Value b) {
  const auto are_stackable = [](Value x, Value y) {
    if (x.is<ir::Constant>() || y.is<ir::Constant>()) return x == y && x.size(-1) == 1;
    return x.dtype() == y.dtype() && ir::leading(x.shape(), 1) == ir::leading(y.shape(), 1);
  };
  const bool is_quantized = ir::is_fused_operand(a.input(1));
  return a.op() == b.op() && (!is_quantized || a.input(1).op() == b.input(1).op()) &&
         std::ranges::equal(parts_of(a), parts_of(b), are_stackable);
}

/// The parts are joined in their transposed form, which is how PyTorch stores them and how a GPU reads them.
Value joined_part(ir::Builder& b, const std::vector<Value>& parts) {
  if (parts[0].is<ir::Constant>()) return parts[0];
  if (parts[0].rank() == 1) return b.concat(parts, 0);
  std::vector<Value> rows = parts;
  for (Value& part : rows) part = part.is<ir::Permute>() ? part.input() : b.transpose(part);
  return b.transpose(b.concat(rows, 0));
}

}  // namespace

ir::Graph join_projections(const ir::Graph& graph) {
  const ir::PerValue<int> uses = ir::count_uses(graph);
  ir::PerValue<std::vector<std::vector<Value>>> families(graph);
  ir::PerValue<bool> takes_gelu(graph);
  for (const Value node : graph.nodes) {
    if (node.is<ir::Gelu>() && node.as<ir::Gelu>()->tanh_approximation) takes_gelu[node.input()] = true;
  }
  for (const Value node : graph.nodes) {
    if (!can_be_joined(node, uses) || takes_gelu[node]) continue;  // that would no longer be an epilogue
    std::vector<std::vector<Value>>& known = families[node.input()];
    const auto family = std::ranges::find_if(known, [&](const auto& each) { return are_alike(each[0], node); });
    (family == known.end() ? known.emplace_back() : *family).push_back(node);
  }

  ir::Builder b;
  copy_requirements(graph, b);
  ir::PerValue<Value> copies(graph);
  // A later matmul's weights come later in the graph, too.
  const auto copy_of = [&](const auto& self, Value node) -> Value {
    if (copies[node]) return copies[node];
    std::vector<Value> inputs = node.inputs();
    for (Value& input : inputs) input = self(self, input);
    return copies[node] = b.emit_from(node, inputs);
  };
  for (const Value node : graph.nodes) {
    const Value left = copy_of(copy_of, node);
    for (const std::vector<Value>& family : families[node]) {
      if (family.size() == 1) continue;
      std::vector<Value> parts = parts_of(family[0]);
      for (size_t i = 0; i < parts.size(); ++i) {
        std::vector<Value> pieces = family;
        for (Value& piece : pieces) piece = copy_of(copy_of, parts_of(piece)[i]);
        b.set_origin_like(family[0]);
        parts[i] = joined_part(b, pieces);
      }
      const Value right = family[0].input(1);
      std::vector<Value> operands = {
          left, ir::is_fused_operand(right) ? b.emit(right.op(), {parts[0], parts[1], parts[2]}) : parts[0]};
      if (family[0].is<ir::Linear>()) operands.push_back(parts.back());
      const Value whole = b.emit(family[0].op(), operands);
      ir::Expr start = 0;
      for (const Value member : family) {
        b.set_origin_like(member);
        copies[member] = b.slice(whole, whole.rank() - 1, start, member.size(-1));
        start = start + member.size(-1);
      }
    }
  }
  return std::move(b).finish(copies.of(graph.outputs));
}

}  // namespace lowbeam::passes
