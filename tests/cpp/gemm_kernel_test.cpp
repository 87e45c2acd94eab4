#include "cpu/kernels/gemm.h"
#include "support/instruction_sets.h"
#include "support/tensors.h"

namespace lowbeam::testing {
namespace {

using enum DType;

Tensor plain_product(const Tensor& a, const Tensor& b) {
  const int64_t rows = a.shape()[0];
  const int64_t depth = a.shape()[1];
  const int64_t columns = b.shape()[1];
  const std::vector<double> x = values_of(a);
  const std::vector<double> y = values_of(b);
  std::vector<double> sums(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    for (int64_t k = 0; k < depth; ++k) sums[i] += x[i / columns * depth + k] * y[k * columns + i % columns];
  }
  return tensor_of(kF32, sums, {rows, columns});
}

void check_product(const cpu::Kernels& kernels, const Tensor& a, const Tensor& b) {
  constexpr double kGuard = 12345;
  const int64_t rows = a.shape()[0];
  const int64_t columns = b.shape()[1];
  const int64_t padded = round_up(columns, kernels.panel_width);
  const auto check = [&](const auto& multiply) {
    const Tensor c = Tensor::filled({kF32, kGuard}, {rows + 1, padded + 1}).copy();
    multiply(matrix_of(c));
    EXPECT_TRUE(is_close(c.sliced(0, 0, rows).sliced(1, 0, columns), plain_product(a, b), 1e-5)) << b.type_str();
    EXPECT_EQ(values_of(c.sliced(0, rows, 1)), std::vector(padded + 1, kGuard));
    EXPECT_EQ(values_of(c.sliced(1, padded, 1)), std::vector(rows + 1, kGuard));
  };

  cpu::Panels panels{nullptr, b.dtype(), b.shape()[0], kernels.panel_width};
  const Bytes memory = Bytes::allocate(panels.size_in_bytes(columns));
  panels.data = memory.data();
  pack(kernels, matrix_of(b), panels, columns);
  check([&](const cpu::Matrix& c) { multiply(kernels, matrix_of(a), panels, c, rows, columns); });

  cpu::Scratch scratch;
  check([&](const cpu::Matrix& c) {
    multiply(kernels, matrix_of(a), matrix_of(b), c, rows, columns, b.shape()[0], scratch);
  });

  const Tensor unpacked = Tensor::uninitialized(b.dtype(), b.shape());
  unpack(kernels, panels, matrix_of(unpacked), columns);
  EXPECT_TRUE(is_close(unpacked, b, 0));
}

LOWBEAM_ON_EACH_INSTRUCTION_SET(Gemm);

TEST_P(Gemm, EveryTileHeightWithOddWidthsAndDepths) {
  Random random(0);
  for (int64_t rows = 1; rows <= 2 * kernels().tile_rows + 1; ++rows) {
    for (const DType dtype : {kF32, kF16, kBF16}) {
      const int64_t depth = std::array{0, 1, 3, 4, 7, 66, 131}[rows % 7];
      const int64_t columns = std::array{1, 15, 16, 33, 67}[rows % 5];
      const Tensor a = random_tensor(random, kF32, {rows, depth + 3}).sliced(1, 1, depth);
      check_product(kernels(), a, random_tensor(random, dtype, {depth, columns}));
      check_product(kernels(), a, random_tensor(random, dtype, {columns, depth}).permuted(std::array{1, 0}));
    }
  }
}

TEST_P(Gemm, DeepProductsAccumulateAcrossBlocks) {
  Random random(0);
  check_product(kernels(), random_tensor(random, kF32, {7, 1601}),
                random_tensor(random, kBF16, {1601, 38}).sliced(1, 0, 19, 2));
}

TEST_P(Gemm, BlocksHoldWholePanelsAndFeedEveryThread) {
  const cpu::Blocking blocking = cpu::Blocking::of(kernels(), 128, 768, 768, 64);
  EXPECT_EQ(blocking.columns % kernels().panel_width, 0);
  EXPECT_GE(ceil_quotient(128, blocking.rows) * ceil_quotient(768, blocking.columns), 64);
  EXPECT_GE(cpu::Blocking::of(kernels(), 1, 64, 64, 64).columns, 64);
}

}  // namespace
}  // namespace lowbeam::testing
