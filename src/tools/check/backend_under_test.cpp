#include "tools/check/backend_under_test.h"

#include <memory>

#include "engine/engine.h"
#include "engine/targets.h"
#include "ir/builder.h"

namespace lowbeam::check {
namespace {

DType plain(DType dtype) { return dtype == DType::kBF16 ? DType::kF32 : dtype; }

/// NumPy, which carries tensors to and from a file's consumer, has no bfloat16.
Model with_plain_ports(Model model) {
  ir::Builder b;
  passes::copy_requirements(model.graph, b);
  ir::PerValue<ir::Value> copies(model.graph);
  for (const ir::Value node : model.graph.nodes) {
    b.set_origin_like(node);
    const auto* input = node.as<ir::Input>();
    copies[node] = input == nullptr ? b.emit(node.op(), copies.of(node.inputs()))
                                    : b.cast(b.input(input->name, {plain(node.dtype()), node.shape()}), node.dtype());
  }
  std::vector<ir::Value> outputs = copies.of(model.graph.outputs);
  for (ir::Value& output : outputs) output = b.cast(output, plain(output.dtype()));
  model.graph = std::move(b).finish(outputs);
  return model;
}

}  // namespace

BackendUnderTest BackendUnderTest::engine(const Device& device, const Model& model) {
  const std::string name = device.gpu ? "cuda" : "cpu";
  const auto build = [device](const Model& part) -> Runner {
    return [engine = std::make_shared<Engine>(part, device)](std::span<const Tensor> given) {
      std::vector<Tensor> inputs(given.begin(), given.end());
      std::vector<Tensor> written;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (engine->signature().inputs()[i].written) written.push_back(inputs[i] = inputs[i].copy());
      }
      std::vector<Tensor> outputs = engine->run(inputs);
      outputs.insert(outputs.end(), written.begin(), written.end());
      return outputs;
    };
  };
  return {name, passes::pipeline(target_named(name, model.graph)), build};
}

BackendUnderTest BackendUnderTest::file(const std::string& target, const Model& model,
                                        const std::function<Runner(const Model&)>& consume) {
  const auto build = [consume](const Model& part) -> Runner {
    return [run = consume(with_plain_ports(part))](std::span<const Tensor> given) {
      std::vector<Tensor> inputs(given.begin(), given.end());
      for (Tensor& input : inputs) input = as_given("", input, {plain(input.dtype()), ir::type_of(input).shape});
      return run(inputs);
    };
  };
  return {target, passes::pipeline(target_named(target, model.graph)), build};
}

}  // namespace lowbeam::check
