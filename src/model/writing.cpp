#include "model/writing.h"

#include <algorithm>

#include "aten/input_order.h"
#include "base/error.h"
#include "base/text.h"
#include "model/compile.h"
#include "model/dry_run.h"
#include "writers/mlir/linalg/export.h"
#include "writers/mlir/stablehlo/export.h"
#include "writers/mlir/tosa/export.h"
#include "writers/mlir/tosa/target.h"
#include "writers/onnx/export.h"
#include "writers/onnx/target.h"

namespace lowbeam {
namespace {

/// The writer's options, without the names of inputs and outputs, which the legal set does not depend on.
onnx::Options onnx_options(const ir::Graph& graph, const CompileOptions& options) {
  if (options.target == "tensorrt" && options.runtime == "onnxruntime") {
    fail("the target 'tensorrt' and the runtime 'onnxruntime' contradict each other; give just one");
  }
  const bool is_for_tensorrt = options.target == "tensorrt" || options.runtime == "tensorrt";
  const onnx::Runtime runtime = is_for_tensorrt             ? onnx::Runtime::kTensorRt
                                : options.target == "qonnx" ? onnx::Runtime::kQonnx
                                                            : onnx::Runtime::kOnnxRuntime;
  const int64_t opset = options.opset.value_or(onnx::default_opset(graph, runtime));
  if (opset < onnx::Options::kOldestOpset || opset > onnx::Options::kNewestOpset) {
    fail("the opset must be from {} to {}, not {}", onnx::Options::kOldestOpset, onnx::Options::kNewestOpset, opset);
  }
  return {.opset = static_cast<int>(opset),
          .runtime = runtime,
          .input_names = {},
          .output_names = {},
          .decompositions = writers::Decompositions(options.decompose),
          .external_data = options.external_data};
}

std::vector<std::string> own_input_names(const ir::Graph& graph) {
  std::vector<std::string> names;
  names.reserve(graph.inputs.size());
  for (const ir::Value input : graph.inputs) names.push_back(input.as<ir::Input>()->name);
  return names;
}

/// New names are matched to inputs by position. If the example passed keywords, the graph's order may differ from that
/// of `forward`, and then a name must not silently go to the wrong input.
std::vector<std::string> onnx_input_names(const Model& model, const std::vector<std::string>& given) {
  if (given.empty() || given.size() > model.graph.inputs.size()) return given;
  const std::vector<std::string> own = own_input_names(model.graph);
  const auto is_own = [&](const std::string& name) { return std::ranges::count(own, name) != 0; };
  const std::optional<std::vector<std::string>> order = aten::inputs_by_position(model.calling_convention);
  for (size_t i = 0; i < given.size(); ++i) {
    const bool may_mean_another = order ? i < order->size() && (*order)[i] != own[i] : is_own(given[i]);
    if (!may_mean_another || given[i] == own[i]) continue;
    if (std::ranges::all_of(given, is_own)) return {};
    fail(
        "the name {} would go to the input {}, as the example gave its keywords in the order {}; give them in the "
        "order of forward, or leave out the input names",
        in_quotes(given[i]), in_quotes(own[i]), join(own, in_quotes));
  }
  return given;
}

/// ONNX has one namespace for inputs and outputs, so an output that has an input's name gets a suffix.
std::vector<std::string> onnx_output_names(const Model& model, const CompileOptions& options) {
  std::vector<std::string> names = options.output_names;
  if (!options.named_outputs) return names;
  std::vector<std::string> inputs = own_input_names(model.graph);
  inputs.insert(inputs.end(), options.input_names.begin(), options.input_names.end());
  for (const std::vector<std::string> own = model.output_names(); names.size() < own.size();) {
    const std::string& name = own[names.size()];
    names.push_back(std::ranges::count(inputs, name) == 0 ? name : name + ".out");
  }
  return names;
}

}  // namespace

PrecisionNotes write_engine(const Compilation& compiled, const std::string& path) {
  const CompileOptions& options = compiled.options;
  // No file is written that would fail to load.
  if (options.memory_limit) {
    require_room_for_weights(compiled);
  } else {
    compiled.optimized();
  }
  compiled.model.save(
      path, {.keeps_example = options.keep_example, .refers_to_checkpoints = options.memory_limit.has_value()});
  return {};
}

passes::Target onnx_legal_set(const ir::Graph& graph, const CompileOptions& options) {
  return onnx::target(onnx_options(graph, options));
}

PrecisionNotes write_onnx(const Compilation& compiled, const std::string& path) {
  const Model& model = compiled.model;
  onnx::Options options = onnx_options(model.graph, compiled.options);
  options.input_names = onnx_input_names(model, compiled.options.input_names);
  options.output_names = onnx_output_names(model, compiled.options);
  OutputFiles outputs(model.files);
  PrecisionNotes notes = onnx::write_model(model.graph, model.weights, compiled.legal_set(), outputs, path, options);
  outputs.commit();
  return notes;
}

passes::Target linalg_legal_set(const ir::Graph& /*graph*/, const CompileOptions& /*options*/) {
  return mlir::linalg::target();
}

PrecisionNotes write_linalg(const Compilation& compiled, const std::string& path) {
  const Model& model = compiled.model;
  OutputFiles outputs(model.files);
  mlir::linalg::write_module(model.graph, model.weights, compiled.legal_set(), outputs, path,
                             compiled.options.parameters);
  outputs.commit();
  return {};
}

passes::Target stablehlo_legal_set(const ir::Graph& /*graph*/, const CompileOptions& /*options*/) {
  return mlir::stablehlo::target();
}

PrecisionNotes write_stablehlo(const Compilation& compiled, const std::string& path) {
  const Model& model = compiled.model;
  OutputFiles outputs(model.files);
  mlir::stablehlo::write_module(model.graph, model.weights, compiled.legal_set(), outputs, path);
  outputs.commit();
  return {};
}

passes::Target tosa_legal_set(const ir::Graph& graph, const CompileOptions& /*options*/) {
  return mlir::tosa::target(graph);
}

PrecisionNotes write_tosa(const Compilation& compiled, const std::string& path) {
  const Model& model = compiled.model;
  OutputFiles outputs(model.files);
  PrecisionNotes notes = mlir::tosa::write_module(model.graph, model.weights, compiled.legal_set(), outputs, path);
  outputs.commit();
  return notes;
}

}  // namespace lowbeam
