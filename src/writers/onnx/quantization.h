// Quantization as QuantizeLinear and DequantizeLinear, in the places and dtypes in which runtimes fuse them.
#pragma once

#include <optional>
#include <vector>

#include "passes/rewrite.h"
#include "writers/onnx/export.h"

namespace lowbeam::onnx {

/// The first opset with blocks and with 4-bit integers.
inline constexpr int kOpsetOfBlocks = 21;

/// How ONNX lays a scale over a tensor.
struct ScaleLayout {
  /// None for a single scale.
  std::optional<int> axis;
  /// If not 0, the scale has the tensor's shape but along the axis, where this many elements share one.
  int64_t block_size = 0;

  /// Of a `Quantize` or `Dequantize`; nothing if ONNX cannot express it.
  static std::optional<ScaleLayout> of(ir::Value node);
  /// The shape of the scale and zero.
  ir::Shape shape(ir::Value node) const;
  /// The elements of either, in that shape and in this dtype.
  Tensor lay_out(ir::Value node, const Tensor& parameter, DType dtype) const;
};

bool has_native_quantization(ir::Value node, const Options& options);

/// ONNX Runtime would make a float `Gemm` of such a sum before it looks for integers. It leaves a difference alone.
bool adds_to_integer_matmul(ir::Value node);
ir::Value subtract_negation(passes::Rewriter& b, ir::Value node);

/// A `Dequantize` to half precision as one to float32, and a cast.
ir::Value dequantize_in_float32(passes::Rewriter& b, ir::Value node);

/// Puts a `Dequantize` right before each product that has a quantized factor.
std::vector<passes::Rule> quantized_matmul_rules(const Options& options);

}  // namespace lowbeam::onnx
