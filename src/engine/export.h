#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/model.h"

namespace lowbeam {

struct ExportOptions {
  /// Composites to write out even where the target has them: "attention", "gelu", ...
  std::vector<std::string> decompose;

  // For ONNX.
  std::optional<int> opset;
  /// "onnxruntime" or "tensorrt".
  std::optional<std::string> runtime;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  bool external_data = false;

  // For MLIR: a safetensors file for the weights, which become IREE's parameters.
  std::optional<std::string> parameters;

  // For an engine file: it is checked to run within this, and refers to the checkpoints that weights are in.
  std::optional<int64_t> memory_limit{};
  bool keeps_example = false;
};

/// Writes ONNX, MLIR or an engine file, as the extension says. Gives a note for each way in which the file is less
/// precise than the model. What the target cannot express is refused before anything is written.
std::vector<std::string> export_model(const Model& model, const std::string& path, const ExportOptions& options = {});

bool is_export_name(std::string_view path);

/// The graph with only the nodes that Core ATen has an operator for, less the named composites.
ir::Graph optimize_for_fx(const Model& model, const std::vector<std::string>& decompose);

}  // namespace lowbeam
