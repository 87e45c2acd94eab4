#include "tools/check/backend_under_test.h"

#include <memory>

#include "engine/engine.h"
#include "ir/builder.h"
#include "reference/evaluate.h"

namespace lowbeam::check {
namespace {

DType plain(DType dtype) { return is_in_numpy(dtype) ? dtype : DType::kF32; }

/// NumPy, which carries tensors to and from a file's consumer, lacks some dtypes.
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

/// A format that lacks a dtype gives a narrower one of the same kind, or the same bits as signed integers.
Tensor from_stand_in(const Tensor& result, DType dtype) {
  if (result.dtype() == dtype || is_float(result.dtype()) != is_float(dtype)) return result;
  ir::Builder b;
  const ir::Value converted = b.cast(b.input("result", ir::type_of(result)), dtype);
  return reference::evaluate(std::move(b).finish({converted}), {&result, 1}).front();
}

}  // namespace

BackendUnderTest BackendUnderTest::engine(const Compilation& compiled) {
  const auto build = [options = compiled.options, target = compiled.target](const Model& part) -> Runner {
    return [engine = std::make_shared<Engine>(Compilation{part, options, target})](std::span<const Tensor> given) {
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
  return {std::string(compiled.target->name), passes::pipeline(compiled.legal_set()), build};
}

BackendUnderTest BackendUnderTest::file(const Compilation& compiled,
                                        const std::function<Runner(const Compilation&)>& consume) {
  const auto build = [consume, whole = compiled](const Model& part) -> Runner {
    Compilation written{with_plain_ports(part), whole.options, whole.target};
    if (part.calling_convention != whole.model.calling_convention) {  // it has other inputs and outputs
      written.options.input_names.clear();
      written.options.output_names.clear();
    }
    return [run = consume(written), graph = written.model.graph](std::span<const Tensor> given) {
      std::vector<Tensor> inputs(given.begin(), given.end());
      for (Tensor& input : inputs) input = as_given("", input, {plain(input.dtype()), ir::type_of(input).shape});
      std::vector<Tensor> outputs = run(inputs);
      for (size_t i = 0; i < std::min(outputs.size(), graph.outputs.size()); ++i) {
        outputs[i] = from_stand_in(outputs[i], graph.outputs[i].dtype());
      }
      return outputs;
    };
  };
  return {std::string(compiled.target->name), passes::pipeline(compiled.legal_set()), build};
}

}  // namespace lowbeam::check
