#include "engine/export.h"

#include <algorithm>

#include "aten/input_order.h"
#include "base/error.h"
#include "base/file_names.h"
#include "base/text.h"
#include "engine/engine.h"
#include "model/dry_run.h"
#include "passes/pipeline.h"
#include "writers/common/lowerings.h"
#include "writers/mlir/linalg/export.h"
#include "writers/onnx/export.h"

namespace lowbeam {
namespace {

onnx::Runtime runtime_named(const std::string& name) {
  if (name == "onnxruntime") return onnx::Runtime::kOnnxRuntime;
  if (name == "tensorrt") return onnx::Runtime::kTensorRt;
  fail("the runtime must be 'onnxruntime' or 'tensorrt', not {}", in_quotes(name));
}

/// New names go by position. Where the example gave keywords, those of the graph need not be those of `forward`.
std::vector<std::string> input_names_for(const Model& model, const std::vector<std::string>& given) {
  if (given.empty() || given.size() > model.graph.inputs.size()) return given;
  std::vector<std::string> own;
  own.reserve(model.graph.inputs.size());
  for (const ir::Value input : model.graph.inputs) own.push_back(input.as<ir::Input>()->name);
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

}  // namespace

bool is_export_name(std::string_view path) {
  return has_extension(path, ".onnx") || has_extension(path, ".mlir") || has_extension(path, ".lbe");
}

std::vector<std::string> export_model(const Model& model, const std::string& path, const ExportOptions& options) {
  if (!is_export_name(path)) fail("the name {} must end in .onnx, .mlir or .lbe", in_quotes(path));
  const writers::Decompositions decompositions(options.decompose);
  if (options.parameters && (!has_extension(path, ".mlir") || !has_extension(*options.parameters, ".safetensors"))) {
    fail("a parameter file goes with .mlir only, and its name must end in .safetensors");
  }
  if (options.memory_limit && !has_extension(path, ".lbe")) fail("a memory limit goes with .lbe only");
  if (options.keeps_example && !has_extension(path, ".lbe")) fail("only an engine file can keep the example");
  model.files.refuse_as_output(path);
  OutputFiles outputs(model.files);
  if (has_extension(path, ".onnx")) {
    std::vector<std::string> notes = onnx::write_model(
        model.graph, model.weights, outputs, path,
        {options.opset.value_or(onnx::default_opset(model.graph)),
         runtime_named(options.runtime.value_or("onnxruntime")), input_names_for(model, options.input_names),
         options.output_names, decompositions, options.external_data});
    outputs.commit();
    return notes;
  }
  if (options.opset || options.runtime || !options.input_names.empty() || !options.output_names.empty() ||
      options.external_data) {
    fail("an opset, a runtime, input and output names and external data go with .onnx only");
  }
  if (has_extension(path, ".mlir")) {
    mlir::linalg::write_module(model.graph, model.weights, outputs, path,
                               options.parameters.value_or(""));  // it has no composites
    outputs.commit();
    return {};
  }
  if (!options.decompose.empty()) {
    fail("an engine file holds the graph as it was imported, so nothing can be decomposed in it");
  }
  if (options.memory_limit) {
    Engine(model, {.threads = 1, .memory_limit = options.memory_limit}).save(path, {options.keeps_example});
    return {};
  }
  optimize_for_cpu(model);  // no engine file is written that would fail to load
  model.save(path, {options.keeps_example});
  return {};
}

ir::Graph optimize_for_fx(const Model& model, const std::vector<std::string>& decompose) {
  const auto is_legal = [decompositions = writers::Decompositions(decompose)](ir::Value node) {
    const auto* norm = node.as<ir::Norm>();
    if (node.is<ir::Scatter>()) return writers::scatters_rows(node);
    if (node.is<ir::Scan>()) return node.as<ir::Scan>()->kind == ReduceKind::kSum;
    if (node.is<ir::Attention>() || node.is<ir::Pool>() || node.is<ir::RotateHalf>() || node.is<ir::PatchMatMul>() ||
        node.is<ir::GroupedMatMul>() || ir::is_quantization(node.op())) {
      return false;
    }
    return !decompositions.contains(node) && (norm == nullptr || norm->centered);
  };
  return passes::optimize(model.graph, {"FX", is_legal, {writers::scatter_as_rows, writers::scan_by_doubling}});
}

}  // namespace lowbeam
