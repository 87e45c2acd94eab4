#include <utility>

#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/kernels/gemm.h"
#include "support/instruction_sets.h"
#include "support/tensors.h"

namespace lowbeam::testing {
namespace {

using enum DType;

Tensor naive_matmul(const Tensor& a, const Tensor& b) {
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

void check_matmul(const cpu::Kernels& kernels, const Tensor& a, const Tensor& b) {
  constexpr double kGuard = 12345;
  const int64_t rows = a.shape()[0];
  const int64_t columns = b.shape()[1];
  const Tensor expected = naive_matmul(a, b);
  const auto check = [&](FunctionRef<void(const cpu::Epilogue&)> multiply) {
    for (const bool offers_inline_epilogue : {false, true}) {
      const Tensor padded = Tensor::filled({kF32, kGuard}, {rows, columns + 1}).copy();
      const cpu::Matrix c = matrix_of(padded);
      const auto store = [&](int64_t row, int64_t count, const cpu::Matrix& strip) {
        convert(kernels, strip, c.from(row, 0), count, columns);
      };
      multiply({store, offers_inline_epilogue ? std::optional(cpu::InlineEpilogue{{}, c}) : std::nullopt});
      EXPECT_TRUE(is_close(padded.sliced(1, 0, columns), expected, 1e-5)) << b.type_str();
      EXPECT_EQ(values_of(padded.sliced(1, columns, 1)), std::vector(rows, kGuard));
    }
  };

  cpu::Scratch scratch;
  cpu::Panels panels{nullptr, b.dtype(), b.shape()[0], kernels.panel_width};
  const Bytes memory = Bytes::allocate(panels.size_in_bytes(columns));
  panels.data = memory.data();
  pack(kernels, matrix_of(b), panels, columns);
  check([&](const cpu::Epilogue& epilogue) {
    multiply(kernels, scratch, cpu::LeftRows::of(matrix_of(a)), panels, rows, columns, {}, epilogue);
  });
  check([&](const cpu::Epilogue& epilogue) {
    multiply(kernels, scratch, cpu::LeftRows::of(matrix_of(a)), matrix_of(b), rows, columns, b.shape()[0], epilogue);
  });
  if (is_best_in_place(matrix_of(b), rows, b.shape()[0])) {
    check([&](const cpu::Epilogue& epilogue) {
      multiply_in_place(kernels, scratch, matrix_of(a), matrix_of(b), rows, columns, b.shape()[0], epilogue);
    });
  }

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
      const int64_t columns = std::array{1, 48, 16, 33, 96}[rows % 5];
      const Tensor a = random_tensor(random, kF32, {rows, depth + 3}).sliced(1, 1, depth);
      check_matmul(kernels(), a, random_tensor(random, dtype, {depth, columns}));
      check_matmul(kernels(), a, random_tensor(random, dtype, {columns, depth}).permuted(std::array{1, 0}));
    }
  }
}

TEST_P(Gemm, ASingleRowTakesSeveralPanelsAtOnce) {
  Random random(0);
  for (int64_t vectors = 4; vectors <= 17; ++vectors) {
    const Tensor b = random_tensor(random, vectors % 3 == 0 ? kBF16 : kF32, {11, vectors * kernels().lanes});
    check_matmul(kernels(), random_tensor(random, kF32, {1, 11}), b);
  }
}

TEST_P(Gemm, RightOperandsOfEitherLayoutAreReadInPlaceOrPackedOnTheFly) {
  Random random(0);
  for (const int64_t rows : {1, 2, 3, 5, 23, 50}) {
    for (const DType dtype : {kF32, kF16, kBF16}) {
      const int64_t depth = rows % 2 == 0 ? 800 : 77;
      const Tensor a = random_tensor(random, kF32, {rows, depth});
      check_matmul(kernels(), a, random_tensor(random, dtype, {depth, 45}).sliced(1, 1, 35));
      check_matmul(kernels(), a, random_tensor(random, dtype, {35, depth}).permuted(std::array{1, 0}));
    }
  }
}

TEST_P(Gemm, DeepMatMulsAccumulateAcrossBlocks) {
  Random random(0);
  check_matmul(kernels(), random_tensor(random, kF32, {7, 1601}),
               random_tensor(random, kBF16, {1601, 38}).sliced(1, 0, 19, 2));
}

TEST_P(Gemm, TallMatMulsRunInStripsAndUpcastHalfWeightsOnce) {
  Random random(0);
  for (const auto& [dtype, depth] : {std::pair(kF32, 20), std::pair(kF16, 1100)}) {
    check_matmul(kernels(), random_tensor(random, kF32, {101, depth}), random_tensor(random, dtype, {depth, 80}));
  }
}

TEST_P(Gemm, BlocksHoldWholePanelsAndFeedEveryThread) {
  const cpu::Blocking blocking = cpu::Blocking::of(kernels(), 128, 768, 768, 64);
  EXPECT_EQ(blocking.columns % kernels().panel_width, 0);
  EXPECT_GE(ceil_quotient(128, blocking.rows) * ceil_quotient(768, blocking.columns) * blocking.pieces, 64);
  EXPECT_GE(cpu::Blocking::of(kernels(), 1, 64, 64, 64).columns, 64);
}

}  // namespace
}  // namespace lowbeam::testing
