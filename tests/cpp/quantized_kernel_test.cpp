#include <cmath>
#include <tuple>

#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/kernels/quantized_gemm.h"
#include "support/instruction_sets.h"
#include "support/tensors.h"

namespace lowbeam::testing {
namespace {

using enum DType;

Tensor random_integers(Random& random, DType dtype, int bits, const Extents& shape) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) {
    value = static_cast<double>(random() % (1U << bits)) + (bits == 4 ? lowest_nibble(dtype) : lowest_byte(dtype));
  }
  return tensor_of(dtype, values, shape);
}

/// A quantized right operand, packed into panels.
class PackedRhs {
 public:
  PackedRhs(const cpu::Kernels& kernels, const Tensor& integers, int bits, const Tensor& scale, const Tensor& zero)
      : kernels_(kernels), integers_(integers), scale_(scale), zero_(zero), columns_(integers.shape()[1]) {
    panels_ = {
        {nullptr, integers.dtype(), bits, integers.shape()[0], kernels.panel_width}, packed(scale), packed(zero)};
    panels_.integers.words = scope_.take<uint32_t>(panels_.integers.word_count(columns_));
    pack(kernels, matrix_of(integers), panels_.integers, columns_);
  }

  Tensor unpacked() const {
    Tensor result = Tensor::uninitialized(integers_.dtype(), integers_.shape());
    unpack(kernels_, panels_.integers, matrix_of(result), columns_);
    return result;
  }

  /// `left` is floats, or `IntegerRows`.
  Tensor by_kernels(const auto& left, int64_t rows) {
    Tensor result = Tensor::uninitialized(kF32, {rows, columns_});
    const auto store = [&](int64_t row, int64_t count, const cpu::Matrix& strip) {
      convert(kernels_, strip, matrix_of(result).from(row, 0), count, columns_);
    };
    if constexpr (std::is_same_v<decltype(left), const cpu::Matrix&>) {
      multiply(kernels_, scratch_, left, panels_, rows, columns_, rows, {store});
    } else {
      multiply(kernels_, scratch_, left, panels_, rows, columns_, {store});
    }
    return result;
  }

  Tensor by_integer_kernels(const Tensor& left, const Tensor& zeros) {
    const auto [rows, depth] = std::pair(left.shape()[0], left.shape()[1]);
    const int64_t stride = cpu::IntegerRows::stride_for(kernels_, depth);
    const cpu::IntegerRows prepared{scope_.take<uint32_t>(rows * stride), stride};
    kernels_.quantized.prepare_rows(matrix_of(left), matrix_of(zeros), prepared, rows, depth);
    return by_kernels(prepared, rows);
  }

  Tensor in_doubles(const Tensor& left, const Tensor& left_zeros) const {
    const auto [rows, depth] = std::pair(left.shape()[0], left.shape()[1]);
    const auto [a, a_zero, b, scale, zero] =
        std::tuple(values_of(left), values_of(left_zeros), values_of(integers_), values_of(scale_), values_of(zero_));
    std::vector<double> sums(rows * columns_);
    for (int64_t i = 0; i < rows * columns_; ++i) {
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t group = k * scale_.shape()[0] / depth * columns_ + i % columns_;
        sums[i] += (a[i / columns_ * depth + k] - a_zero[i / columns_]) *
                   (b[k * columns_ + i % columns_] - zero[group]) * scale[group];
      }
    }
    return tensor_of(kF32, sums, {rows, columns_});
  }

 private:
  cpu::Panels packed(const Tensor& parameter) {
    cpu::Panels panels{nullptr, parameter.dtype(), parameter.shape()[0], kernels_.panel_width};
    panels.data = scope_.take<std::byte>(panels.size_in_bytes(columns_));
    pack(kernels_, matrix_of(parameter), panels, columns_);
    return panels;
  }

  const cpu::Kernels& kernels_;
  Tensor integers_, scale_, zero_;
  int64_t columns_;
  cpu::Scratch scratch_;
  cpu::Scratch::Scope scope_{scratch_};
  cpu::QuantizedPanels panels_;
};

LOWBEAM_ON_EACH_INSTRUCTION_SET(QuantizedGemm);

TEST_P(QuantizedGemm, IntegerSumsAreExactAtEveryHeightWidthAndSign) {
  Random random(0);
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 101}) {
    for (const int bits : {4, 8}) {
      const int64_t depth = std::array{0, 1, 7, 8, 13, 66, 3205}[rows % 7];
      const int64_t columns = std::array{1, 48, 16, 33, 5}[rows % 5];
      const DType left = random() % 2 == 0 ? kU8 : kI8;
      const DType right = random() % 2 == 0 ? kU8 : kI8;
      const Tensor b = rows % 2 == 0
                           ? random_integers(random, right, bits, {depth, columns})
                           : random_integers(random, right, bits, {columns, depth}).permuted(std::array{1, 0});
      PackedRhs rhs(kernels(), b, bits, Tensor::filled({kF32, 0.25}, {1, columns}),
                    random_integers(random, right, 8, {1, columns}));
      const Tensor a = random_integers(random, left, 8, {rows, depth + 3}).sliced(1, 1, depth);
      const Tensor zeros = random_integers(random, left, 8, {rows, 1});
      EXPECT_EQ(values_of(rhs.by_integer_kernels(a, zeros)), values_of(rhs.in_doubles(a, zeros))) << rows;
      EXPECT_EQ(values_of(rhs.unpacked()), values_of(b));
    }
  }
}

TEST_P(QuantizedGemm, TheLargestSumsNeitherSaturateNorOverflow) {
  constexpr int64_t kDepth = 1 << 15;
  const auto all = [](DType dtype, int value, const Extents& shape) {
    return Tensor::filled({dtype, value}, shape).copy();
  };
  for (const auto& [weight, zero] : {std::pair(127, -128), std::pair(-128, 127)}) {
    PackedRhs rhs(kernels(), all(kI8, weight, {kDepth, 1}), 8, all(kF32, 1, {1, 1}), all(kI8, zero, {1, 1}));
    const Tensor sum = rhs.by_integer_kernels(all(kU8, 255, {1, kDepth}), all(kU8, 0, {1, 1}));
    EXPECT_EQ(sum.at(0).to_double(), 255.0 * (weight - zero) * kDepth);
  }
}

TEST_P(QuantizedGemm, WeightOnlyMatMulsTakeGroupsOfAnySize) {
  Random random(0);
  for (const int64_t rows : {1, 2, 3, 4, 7, 13, 50}) {
    for (const auto& [depth, groups] : {std::pair(0, 1), {13, 1}, {96, 3}, {96, 12}, {320, 1}, {1088, 2}, {840, 3}}) {
      const int bits = (rows + groups) % 3 == 0 ? 8 : 4;
      const DType dtype = random() % 2 == 0 ? kU8 : kI8;
      const int64_t columns = std::array{1, 33, 16}[random() % 3];
      PackedRhs rhs(kernels(), random_integers(random, dtype, bits, {depth, columns}), bits,
                    random_tensor(random, std::array{kF32, kF16, kBF16}[random() % 3], {groups, columns}),
                    rows % 2 == 0 ? random_tensor(random, kF32, {groups, columns})
                                  : random_integers(random, dtype, bits, {groups, columns}));
      const Tensor a = random_tensor(random, kF32, {rows, depth + 1}).sliced(1, 1, depth);
      const Tensor expected = rhs.in_doubles(a, Tensor::filled({kF32, 0}, {rows, 1}));
      EXPECT_TRUE(is_close(rhs.by_kernels(matrix_of(a), rows), expected, 1e-5)) << rows << " rows, depth " << depth;
    }
  }
}

TEST_P(QuantizedGemm, OneRowKeepsItsPrecisionAtAnyMagnitudeAndPropagatesNaN) {
  Random random(0);
  for (const int bits : {4, 8}) {
    for (const double magnitude : {0.0, 1e-25, 1.0, 1e25, std::nan("")}) {
      const Tensor scale = Tensor::filled({kF32, magnitude > 0 ? 1 / magnitude : 1}, {2, 20});
      PackedRhs rhs(kernels(), random_integers(random, kI8, bits, {64, 20}), bits, scale,
                    Tensor::filled({kI8, 0}, {2, 20}));
      std::vector<double> row = values_of(random_tensor(random, kF32, {64}));
      for (size_t i = 0; i < (std::isnan(magnitude) ? 1 : row.size()); ++i) row[i] *= magnitude;
      const Tensor a = tensor_of(kF32, row, {1, 64});
      EXPECT_TRUE(is_close(rhs.by_kernels(matrix_of(a), 1), rhs.in_doubles(a, Tensor::filled({kF32, 0}, {1, 1})), 1e-5))
          << magnitude;
    }
  }
}

}  // namespace
}  // namespace lowbeam::testing
