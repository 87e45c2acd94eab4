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

  Tensor by_block_kernels(const Tensor& floats, int64_t block) {
    const auto [rows, depth] = std::pair(floats.shape()[0], floats.shape()[1]);
    const int64_t stride = cpu::IntegerRows::stride_for(kernels_, depth, block);
    const cpu::IntegerRows rounded{scope_.take<uint32_t>(rows * stride), stride, block};
    round_rows(kernels_, scratch_, matrix_of(floats), rounded, rows, depth);
    return by_kernels(rounded, rows);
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

/// Floats that blocks of this length hold exactly: each is whole steps of a power of two, and spans all of its
/// integers.
Tensor whole_steps(Random& random, int64_t rows, int64_t depth, int64_t block) {
  const bool is_symmetric = block == cpu::IntegerRows::kNibbleBlock;
  std::vector<double> values(rows * depth);
  double step = 1;
  double low = 0;
  for (int64_t i = 0; i < rows * depth; ++i) {
    const int64_t place = i % depth % block;
    if (place == 0) step = std::ldexp(1, static_cast<int>(random() % 5) - 10);
    if (place == 0) low = is_symmetric ? -127 : -static_cast<double>(random() % 256);
    const uint32_t top = is_symmetric ? 254 : 255;
    values[i] = step * (low + static_cast<double>(place == 0 ? 0 : place == 1 ? top : random() % (top + 1)));
  }
  return tensor_of(kF32, values, {rows, depth});
}

TEST_P(QuantizedGemm, BlocksAreScaledAtEveryHeightAndWidth) {
  Random random(0);
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 24, 101}) {
    for (const int bits : {4, 5, 8}) {
      const int64_t block = bits == 8 ? cpu::IntegerRows::kByteBlock : cpu::IntegerRows::kNibbleBlock;
      const auto [depth, groups] =
          bits == 8 ? std::array<std::pair<int, int>, 5>{{{2, 1}, {64, 1}, {75, 1}, {256, 2}, {3200, 50}}}[rows % 5]
                    : std::array<std::pair<int, int>, 3>{{{32, 1}, {192, 3}, {3200, 100}}}[rows % 3];
      const int64_t columns = std::array{1, 48, 16, 33}[rows % 4];
      const DType dtype = bits == 8 || (bits == 4 && rows % 2 == 0) ? kI8 : kU8;
      const Tensor b = random_integers(random, dtype, bits, {depth, columns});
      PackedRhs rhs(kernels(), b, bits, random_tensor(random, kBF16, {groups, columns}),
                    bits == 8 ? Tensor::filled({kI8, 0}, {groups, columns})
                              : random_integers(random, dtype, bits, {groups, columns}));
      const Tensor a = whole_steps(random, rows, depth, block);
      EXPECT_TRUE(
          is_close(rhs.by_block_kernels(a, block), rhs.in_doubles(a, Tensor::filled({kF32, 0}, {rows, 1})), 1e-5))
          << rows << " rows, " << bits << " bits";
      EXPECT_EQ(values_of(rhs.unpacked()), values_of(b));
    }
  }
}

TEST_P(QuantizedGemm, TheLargestSumsOfABlockFit) {
  for (const auto& [dtype, bits, weight, zero] :
       {std::tuple(kI8, 8, 127, 0), {kI8, 8, -128, 0}, {kU8, 5, 31, 0}, {kU8, 5, 0, 31}, {kU8, 4, 15, 0}}) {
    PackedRhs rhs(kernels(), Tensor::filled({dtype, weight}, {64, 1}), bits, Tensor::filled({kF32, 1}, {1, 1}),
                  Tensor::filled({dtype, zero}, {1, 1}));
    for (const int64_t rows : {1, 12}) {
      for (const int value : {-1, 1}) {
        const Tensor sums =
            rhs.by_block_kernels(Tensor::filled({kF32, value}, {rows, 64}).copy(),
                                 bits == 8 ? cpu::IntegerRows::kByteBlock : cpu::IntegerRows::kNibbleBlock);
        EXPECT_NEAR(sums.at(0).to_double(), 64 * value * (weight - zero), 0.01) << bits;
      }
    }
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
