#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "passes/lower/legalize.h"
#include "writers/common/decompositions.h"

namespace lowbeam {
class OutputFiles;
}  // namespace lowbeam

namespace lowbeam::onnx {

/// The runtime whose kernels or parser the file must work with. QONNX's tools run standard nodes on ONNX Runtime.
enum class Runtime : uint8_t { kOnnxRuntime, kTensorRt, kQonnx };

struct Options {
  static constexpr int kOldestOpset = 17;
  static constexpr int kNewestOpset = 26;

  int opset = 20;
  Runtime runtime = Runtime::kOnnxRuntime;
  /// New names for the first inputs and outputs.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  writers::Decompositions decompositions;
  /// Puts the weights in `path` + ".data" even if they would fit in the file.
  bool external_data = false;
};

/// 20, or the oldest for QONNX, whose tools lag behind; or else the first that has all that the model needs.
int default_opset(const ir::Graph& imported, Runtime runtime);

/// Returns a note for each way in which the file is less precise than the model.
std::vector<std::string> write_model(const ir::Graph& imported, const ir::Weights& weights,
                                     const passes::Target& legal_set, OutputFiles& files, const std::string& path,
                                     const Options& options);

}  // namespace lowbeam::onnx
