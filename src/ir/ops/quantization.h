// The composites that convert between floats and quantized integers.
#pragma once

#include "ir/ops/primitives.h"

namespace lowbeam::ir {

/// (x, scale, zero point): clamp(round(x / scale) + zero, min, max), as integers. Each step is done in the dtype of x.
///
/// The scale and zero point have the rank of x, and their own dtypes. Along each axis they have either one element, or
/// one per block for some number of equal blocks. That covers per-tensor, per-channel, per-token and per-group scales.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  int min = 0;
  int max = 0;
  DType dtype{};
  /// Libraries differ in these two details, which decide how a value near a tie rounds. The reciprocal is computed in
  /// the scale's own dtype.
  bool by_reciprocal = false;
  bool adds_zero_first = false;

  static void fields(auto& self, auto visit) {
    visit("min", self.min), visit("max", self.max), visit("dtype", self.dtype);
    visit("by_reciprocal", self.by_reciprocal), visit("adds_zero_first", self.adds_zero_first);
  }
  bool operator==(const Quantize&) const = default;
};

/// (integers, scale, zero point): (integers - zero) * scale, with blocks as for `Quantize`. The integers lie in [min,
/// max].
struct Dequantize {
  static constexpr std::string_view kName = "dequantize";
  int min = 0;
  int max = 0;
  DType dtype{};
  /// Set in an engine's graph when the node is never materialized. Only matmuls read it, and they read its operands
  /// directly.
  bool is_fused_operand = false;
  /// For a weight: an engine may multiply it as floats where that is faster, though the sums are then not exact.
  bool may_be_widened = false;

  static void fields(auto& self, auto visit) {
    visit("min", self.min), visit("max", self.max), visit("dtype", self.dtype);
    visit("may_be_widened", self.may_be_widened);
    visit("is_factor", self.is_fused_operand);  // as engine files spell it
  }
  bool operator==(const Dequantize&) const = default;
};

/// Dynamic fake quantization: quantizes each row to 8 bits by its own range, and dequantizes it. A row that holds an
/// infinity or a NaN stays as it is.
struct RoundRows {
  static constexpr std::string_view kName = "round_rows";
  /// See `Dequantize::is_fused_operand`.
  bool is_fused_operand = false;
  /// Unless this is 0, each block of this length has a range of its own. The last block may be shorter.
  int block = 0;
  /// For blocks: int8 with a zero point of 0, in place of uint8 with any.
  bool is_symmetric = false;

  static void fields(auto& self, auto visit) {
    visit("is_factor", self.is_fused_operand), visit("block", self.block), visit("is_symmetric", self.is_symmetric);
  }
  bool operator==(const RoundRows&) const = default;
};

}  // namespace lowbeam::ir
