#include "backends/cpu/kernels/quantized_gemm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/element.h"

namespace lowbeam::cpu {
namespace {

/// Calls `compute(first, count, out)` for bands of about equal height, and passes each result to the epilogue.
void in_bands(const Kernels& kernels, Scratch& scratch, int64_t rows, int64_t max_rows, int64_t columns,
              const Epilogue& epilogue, const auto& compute) {
  const int64_t width = round_up(columns, kernels.panel_width);
  const int64_t bands = ceil_quotient(rows, max_rows);
  Scratch::Scope scope(scratch);
  const Matrix out{scope.take<float>(std::min(rows, max_rows) * width), DType::kF32, width, 1};
  for (int64_t band = 0, row = 0; band < bands; ++band) {
    const int64_t end = rows * (band + 1) / bands;
    compute(row, end - row, out);
    epilogue.take(row, end - row, out);
    row = end;
  }
}

float reduced(const Kernels& kernels, ReduceKind kind, const float* row, int64_t length) {
  float found = 0;
  kernels.reduce[DType::kF32][kind]({&found, {row}, length});
  return found;
}

void multiply_widened(const Kernels& kernels, Scratch& scratch, const Matrix& a, const QuantizedPanels& b, int64_t rows,
                      int64_t columns, const Epilogue& epilogue) {
  const IntegerPanels& integers = b.integers;
  const auto slab_of = [&](int64_t start, int64_t length, Scratch::Scope& scope) -> Slab {
    const int64_t padded = round_up(length, IntegerPanels::kGranule);
    auto* floats = scope.take<float>(round_up(columns, integers.width) * padded);
    for (int64_t column = 0; column < columns; column += integers.width) {
      kernels.quantized.widen(b.from(column), start, padded, floats + column * padded);
    }
    return {{floats, DType::kF32, integers.width, 1}, padded * integers.width};
  };
  multiply_slabs(kernels, scratch, LeftRows::of(a), rows, columns, integers.depth, slab_of, epilogue);
}

/// Recomputes a row with dequantized weights. The faster kernels factor the zero points out of the sum or quantize the
/// row, and either turns an infinity into a NaN.
void recompute_row(const Kernels& kernels, Scratch& scratch, const Matrix& row, const QuantizedPanels& b,
                   const Matrix& out, int64_t columns) {
  const auto take = [&](int64_t /*first*/, int64_t /*rows*/, const Matrix& strip) {
    std::copy_n(strip.at<float>(0), columns, out.at<float>(0));
  };
  multiply_widened(kernels, scratch, row, b, 1, columns, {take});
}

}  // namespace

void round_rows(const Kernels& kernels, Scratch& scratch, const Matrix& floats, const IntegerRows& to, int64_t rows,
                int64_t depth) {
  if (to.block != 0) {
    const auto round_row = IntegerRows::block_kernels(kernels, to.block).round_row;
    for (int64_t row = 0; row < rows; ++row) {
      auto* source = floats.at<float>(row);
      to.tail(row).unquantized = round_row(source, depth, to.from(row).words) ? nullptr : source;
    }
    return;
  }
  /// Adding this rounds to an integer.
  constexpr float kRounder = 0x1.8p23F;
  Scratch::Scope scope(scratch);
  const Matrix quantized{scope.take<float>(depth), DType::kF32, depth, 1};
  const Matrix bytes{scope.take<uint8_t>(depth), DType::kU8, depth, 1};
  for (int64_t row = 0; row < rows; ++row) {
    // std::min and std::max propagate a NaN in their first argument.
    const float low = std::min(reduced(kernels, ReduceKind::kMin, floats.at<float>(row), depth), 0.0F);
    const float high = std::max(reduced(kernels, ReduceKind::kMax, floats.at<float>(row), depth), 0.0F);
    const float scale = std::max((high - low) / 255, std::numeric_limits<float>::min());
    auto zero = cast_element<uint8_t>(std::nearbyint(-low / scale));

    std::array numbers = {1 / scale, kRounder, kRounder - static_cast<float>(zero), 0.0F, 255.0F};
    const auto link = [&](BinaryKind kind, size_t index) { return Link{kind, {&numbers[index], DType::kF32, 0, 0}}; };
    using enum BinaryKind;
    const std::array links = {link(kMul, 0), link(kAdd, 1), link(kSub, 2), link(kMax, 3), link(kMin, 4)};
    kernels.chain(floats.from(row, 0), links, quantized, 1, depth);
    kernels.convert_dense[DType::kF32][DType::kU8](quantized, bytes, 1, depth);
    kernels.quantized.prepare_rows(bytes, {&zero, DType::kU8}, to.from(row), 1, depth);
    to.tail(row).scale = scale;
    if (!std::isfinite(scale)) to.tail(row).unquantized = floats.at<float>(row);
  }
}

void multiply(const Kernels& kernels, Scratch& scratch, const Matrix& a, const QuantizedPanels& b, int64_t rows,
              int64_t columns, int64_t all_rows, const Epilogue& epilogue) {
  if (all_rows > kMaxDirectRows) {
    multiply_widened(kernels, scratch, a, b, rows, columns, epilogue);
    return;
  }
  Scratch::Scope scope(scratch);
  auto* work = scope.take<float>(2 * QuantizedKernels::kFewRows * b.integers.padded_depth());
  in_bands(kernels, scratch, rows, QuantizedKernels::kFewRows, columns, epilogue,
           [&](int64_t first, int64_t count, const Matrix& out) {
             kernels.quantized.multiply_floats(a.from(first, 0), b, out, count, columns, all_rows, work);
             for (int64_t row = 0; row < count; ++row) {
               if (std::isfinite(reduced(kernels, ReduceKind::kSum, out.at<float>(row), columns))) continue;
               recompute_row(kernels, scratch, a.from(first + row, 0), b, out.from(row, 0), columns);
             }
           });
}

void multiply(const Kernels& kernels, Scratch& scratch, const IntegerRows& a, const QuantizedPanels& b, int64_t rows,
              int64_t columns, const Epilogue& epilogue) {
  const BlockKernels& blocks = IntegerRows::block_kernels(kernels, a.block);
  const IntegerKernel kernel = a.block == 0 ? kernels.quantized.multiply_integers : blocks.multiply;
  const IntegerUnit::Multiply unit = a.block == 0 ? kernels.quantized.unit_for_rows : blocks.unit;
  in_bands(kernels, scratch, rows, IntegerRows::kMaxBand, columns, epilogue,
           [&](int64_t first, int64_t count, const Matrix& out) {
             kernel(a.from(first), b, out, count, columns, epilogue.prefetches.from(first, 0), unit);
             for (int64_t row = 0; row < count; ++row) {
               float* unquantized = a.tail(first + row).unquantized;
               if (unquantized != nullptr) recompute_row(kernels, scratch, {unquantized}, b, out.from(row, 0), columns);
             }
           });
}

}  // namespace lowbeam::cpu
