// Writes quantization in QDQ form (QuantizeLinear and DequantizeLinear), in the patterns and dtypes that runtimes fuse.
#pragma once

#include <optional>
#include <vector>

#include "passes/rewrite.h"
#include "writers/onnx/export.h"

namespace lowbeam::onnx {

/// The first opset with blockwise quantization and 4-bit integers.
inline constexpr int kOpsetOfBlocks = 21;

/// The granularity of a scale in ONNX: per tensor, per axis or blockwise.
struct ScaleLayout {
  /// Absent for a per-tensor scale.
  std::optional<int> axis;
  /// If not 0, the scale has the tensor's shape, except along the axis, where this many elements share one scale.
  int64_t block_size = 0;

  /// The layout for a `Quantize` or `Dequantize` node, or nothing if ONNX cannot express it.
  static std::optional<ScaleLayout> of(ir::Value node);
  /// The shape of the scale and of the zero point.
  ir::Shape shape(ir::Value node) const;
  /// Converts a scale or zero point to that shape and to this dtype.
  Tensor lay_out(ir::Value node, const Tensor& parameter, DType dtype) const;
};

bool has_native_quantization(ir::Value node, const Options& options);

/// ONNX Runtime would fuse such a sum into a float `Gemm` before it looks for integers, but not a subtraction.
bool adds_to_integer_matmul(ir::Value node);
ir::Value subtract_negation(passes::Rewriter& b, ir::Value node);

/// Rewrites a `Dequantize` to half precision as a `Dequantize` to float32 and a cast.
ir::Value dequantize_in_float32(passes::Rewriter& b, ir::Value node);

/// Rules that put a `Dequantize` directly before each matmul or convolution that has a quantized operand.
std::vector<passes::Rule> quantized_matmul_rules(const Options& options);

}  // namespace lowbeam::onnx
