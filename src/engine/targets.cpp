#include "engine/targets.h"

#include "backends/cpu/target.h"
#include "base/error.h"
#include "base/text.h"
#include "engine/backend.h"
#include "writers/mlir/linalg/export.h"
#include "writers/onnx/target.h"

namespace lowbeam {

passes::Target target_named(std::string_view name, const ir::Graph& imported) {
  if (name == "cpu") return cpu::target();
  if (name == "cuda") return any_gpu_target();
  if (name == "linalg") return mlir::linalg::target();
  if (name != "onnx" && name != "tensorrt") {
    fail("the target must be 'cpu', 'cuda', 'onnx', 'tensorrt' or 'linalg', not {}", in_quotes(name));
  }
  onnx::Options options;
  options.opset = onnx::default_opset(imported);
  options.runtime = name == "onnx" ? onnx::Runtime::kOnnxRuntime : onnx::Runtime::kTensorRt;
  return onnx::target(options);
}

}  // namespace lowbeam
