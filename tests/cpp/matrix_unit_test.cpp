// AMX and AVX512-BF16 are tested on software models, which follow the pseudocode of Intel's manual. Whatever units the
// processor itself has are tested too, which under QEMU are Arm's.
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/bfloat16_gemm.h"
#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/kernels/self_test.h"
#include "backends/cpu/kernels/x86_tiles.h"
#include "support/instruction_sets.h"
#include "support/tensors.h"

namespace lowbeam::testing {
namespace {

using enum DType;
using Words = std::array<uint32_t, 16>;

uint32_t add_pair(uint32_t sum, uint32_t a, uint32_t b) {
  const auto as_float = [](uint32_t bits) { return std::bit_cast<float>(bits); };
  const float odd = std::fma(as_float(a & 0xFFFF0000U), as_float(b & 0xFFFF0000U), as_float(sum));
  return std::bit_cast<uint32_t>(std::fma(as_float(a << 16), as_float(b << 16), odd));
}

uint32_t add_quad(uint32_t sum, uint32_t a, uint32_t b) {
  for (int shift = 0; shift < 32; shift += 8) sum += static_cast<int8_t>(a >> shift) * (b >> shift & 255);
  return sum;
}

struct ModelZmm {
  Words words;

  void load(const void* from) { std::memcpy(words.data(), from, sizeof(words)); }
  void store(void* to) const { std::memcpy(to, words.data(), sizeof(words)); }
  void broadcast(const void* from) {
    for (uint32_t& word : words) std::memcpy(&word, from, sizeof(word));
  }
  void add_pairs(const ModelZmm& a, const ModelZmm& b) {
    for (size_t i = 0; i < words.size(); ++i) words[i] = add_pair(words[i], a.words[i], b.words[i]);
  }
};

struct ModelAmx {
  static inline cpu::TileConfig config{0, 0};
  static inline std::array<std::array<Words, 16>, 8> tiles{};

  static void configure(const cpu::TileConfig& wanted) {
    static_assert(sizeof(wanted) == 64 && offsetof(cpu::TileConfig, row_bytes) == 16 &&
                  offsetof(cpu::TileConfig, rows) == 48);
    config = wanted;
  }
  template <int kTile>
  static void zero() {
    tiles[kTile] = {};
  }
  template <int kTile>
  static void load(const void* rows, int64_t stride) {
    for (int i = 0; i < config.rows[kTile]; ++i) {
      std::memcpy(tiles[kTile][i].data(), static_cast<const char*>(rows) + i * stride, config.row_bytes[kTile]);
    }
  }
  template <int kTile>
  static void store(void* rows, int64_t stride) {
    for (int i = 0; i < config.rows[kTile]; ++i) {
      std::memcpy(static_cast<char*>(rows) + i * stride, tiles[kTile][i].data(), config.row_bytes[kTile]);
    }
  }
  template <int kSums, int kLeft, int kRight>
  static void add_bfloat16() {
    add(kSums, kLeft, kRight, add_pair);
  }
  template <int kSums, int kLeft, int kRight>
  static void add_bytes() {
    add(kSums, kLeft, kRight, add_quad);
  }

  /// The processor faults unless the three shapes agree.
  static void add(int sums, int left, int right, uint32_t (*add_word)(uint32_t, uint32_t, uint32_t)) {
    ASSERT_TRUE(config.rows[sums] == config.rows[left] && config.row_bytes[sums] == config.row_bytes[right] &&
                config.row_bytes[left] == 4 * config.rows[right]);
    const int columns = config.row_bytes[sums] / 4;
    for (int row = 0; row < config.rows[sums]; ++row) {
      uint32_t* sum = tiles[sums][row].data();
      for (int k = 0; k < config.rows[right]; ++k) {
        const uint32_t a = tiles[left][row][k];
        const uint32_t* b = tiles[right][k].data();
        for (int column = 0; column < columns; ++column) sum[column] = add_word(sum[column], a, b[column]);
      }
    }
  }
};

/// A table for each unit. The packing routines take any width of panel, so a model's is simply set.
std::vector<cpu::Kernels> bfloat16_tables() {
  std::vector<cpu::BFloat16Unit> units = cpu::available_bfloat16_units();
  units.insert(units.end(), {cpu::AmxBFloat16<ModelAmx>::unit(), cpu::Avx512BFloat16<ModelZmm>::unit()});
  std::vector<cpu::Kernels> tables;
  for (const cpu::BFloat16Unit& unit : units) {
    cpu::Kernels& kernels = tables.emplace_back(cpu::Kernels::select());
    kernels.bfloat16 = unit;
    kernels.panel_width = unit.tile_columns;
  }
  return tables;
}

Tensor widened(const Tensor& halves) { return tensor_of(kF32, values_of(halves), halves.shape()); }

TEST(BFloat16Units, MultiplyRowsAndRunsOfAnySize) {
  Random random(0);
  for (const cpu::Kernels& kernels : bfloat16_tables()) {
    for (const auto& [rows, columns, depth] : {std::tuple(1, 1, 3), {16, 33, 0}, {33, 5, 75}, {13, 40, 531}}) {
      const Tensor a = widened(random_tensor(random, kBF16, {rows, depth}));
      const Tensor b = random_tensor(random, kBF16, {columns, depth}).permuted(std::array{1, 0});
      const auto [x, y] = std::pair(values_of(a), values_of(b));
      std::vector<double> sums(rows * columns);
      for (int i = 0; i < rows * columns * depth; ++i) {
        sums[i / depth] += x[i / depth / columns * depth + i % depth] * y[i % depth * columns + i / depth % columns];
      }
      const Tensor c = Tensor::uninitialized(kF32, {rows, columns});
      const auto take = [&](int64_t row, int64_t count, const cpu::Matrix& strip) {
        convert(kernels, strip, matrix_of(c).from(row, 0), count, c.shape()[1]);
      };
      cpu::Scratch scratch;
      multiply_bfloat16(kernels, scratch, cpu::LeftRows::of(matrix_of(a)), matrix_of(b), rows, columns, depth, {take});
      EXPECT_TRUE(is_close(c, tensor_of(kF32, sums, c.shape()), 1e-5)) << kernels.bfloat16->name;

      std::vector<const float*> table(3 * rows);
      for (int i = 0; i < 3 * rows; ++i) table[i] = a.data<float>() + i * (depth / 3);
      cpu::Panels panels{nullptr, kBF16, depth, kernels.panel_width};
      const Bytes memory = Bytes::allocate(panels.size_in_bytes(columns));
      panels.data = memory.data();
      pack(kernels, matrix_of(b), panels, columns);
      std::fill_n(c.data<float>(), c.count(), 7.0F);
      multiply_bfloat16(kernels, scratch, {.stride = 3, .table = table.data(), .runs = 3}, panels, rows, columns, {},
                        {take});
      EXPECT_TRUE(is_close(c, tensor_of(kF32, sums, c.shape()), 1e-5)) << kernels.bfloat16->name;
    }
  }
}

TEST(BFloat16Units, AttendAsTheFloatKernelDoes) {
  Random random(0);
  for (const auto& [queries, keys, first_visible] : {std::tuple(17, 17, 0), {20, 561, 45}}) {
    const Tensor mask = Tensor::filled({kBool, 1}, {1, keys}).copy();
    std::fill_n(mask.data<uint8_t>(), first_visible, 0);
    const std::array operands = {random_tensor(random, kBF16, {queries, 10}), random_tensor(random, kBF16, {keys, 10}),
                                 random_tensor(random, kBF16, {keys, 7})};
    cpu::AttentionHead head{.query = matrix_of(operands[0]),
                            .key = matrix_of(operands[1]),
                            .value = matrix_of(operands[2]),
                            .mask = cpu::Matrix{mask.data<void>(), kBool, 0, 1},
                            .result = {},
                            .queries = queries,
                            .keys = keys,
                            .depth = 10,
                            .value_depth = 7,
                            .scale = 0.3F,
                            .causal = queries == keys,
                            .hidden_score = -INFINITY};
    const auto attended = [&](const cpu::Kernels& kernels) {
      Tensor result = Tensor::uninitialized(kF32, {head.queries, 7});
      head.result = matrix_of(result);
      cpu::Scratch scratch;
      attend(kernels, head, 0, head.queries, scratch);
      return result;
    };
    const Tensor expected = attended(cpu::Kernels::select());
    for (const cpu::Kernels& kernels : bfloat16_tables()) {
      const Tensor result = attended(kernels);
      EXPECT_TRUE(is_close(result, expected, 0x1p-7)) << kernels.bfloat16->name;
      EXPECT_NE(values_of(result), values_of(expected)) << "the unit was not used";
    }
  }
}

TEST(BFloat16Units, TheSelfTestTellsARightUnitFromAWrongOne) {
  cpu::Kernels kernels = bfloat16_tables().front();
  EXPECT_TRUE(compare_kernels(cpu::Kernels::select(), kernels, cpu::TrialMatMul::kBFloat16).agrees);
  kernels.bfloat16->multiply = [](const uint16_t*, int64_t, const uint16_t*, int64_t, float* c, int64_t) { *c = 1; };
  EXPECT_FALSE(compare_kernels(cpu::Kernels::select(), kernels, cpu::TrialMatMul::kBFloat16).agrees);
}

void expect_agreement(const cpu::Kernels& plain, const cpu::IntegerUnit& unit) {
  cpu::Kernels kernels = plain;
  kernels.quantized.unit_for_rows = unit.for_rows;
  kernels.quantized.byte_blocks.unit = unit.for_blocks;
  for (const auto matmul : {cpu::TrialMatMul::kIntegerRows, cpu::TrialMatMul::kByteBlocks}) {
    EXPECT_TRUE(compare_kernels(plain, kernels, matmul).agrees) << unit.name;
  }
}

TEST(IntegerUnits, ThoseOfTheProcessorAgreeWithItsDotProduct) {
  const std::vector<cpu::IntegerUnit> units = cpu::available_integer_units();
  if (units.empty()) GTEST_SKIP() << "the processor has none";
  for (const cpu::IntegerUnit& unit : units) expect_agreement(cpu::Kernels::select(/*for_integers=*/true), unit);
}

#if defined(__x86_64__)
// The scalar kernels lay out their bytes as VNNI's do, in a tile of 6 rows and 2 columns.
TEST(IntegerUnits, AmxStandsInForTheDotProduct) {
  cpu::restrict_instruction_set("SCALAR");
  const cpu::Kernels plain = cpu::Kernels::select();
  cpu::restrict_instruction_set("");
  ASSERT_EQ(std::pair(plain.quantized.tile_rows, plain.panel_width), std::pair(int64_t{6}, int64_t{2}));
  expect_agreement(plain, cpu::AmxIntegers<ModelAmx, 6, 2>::unit());
}
#endif

TEST(IntegerUnits, AmxMultipliesItsFullTileInBlocks) {
  constexpr int kRows = 12;
  constexpr int kColumns = 32;
  constexpr int kSteps = 38;
  Random random(0);
  std::vector<uint32_t> a(kRows * 50);
  std::vector<uint32_t> b(kSteps * kColumns);
  for (std::vector<uint32_t>* words : {&a, &b}) std::ranges::generate(*words, std::ref(random));
  std::vector<int32_t> sums(3 * kRows * kColumns);
  std::vector<int32_t> expected = sums;
  cpu::AmxIntegers<ModelAmx>::unit().for_blocks({a.data(), 50, b.data(), kSteps, 16, 20, sums.data()});
  for (int i = 0; i < kSteps * kRows * kColumns; ++i) {
    const auto [step, row, column] = std::tuple(i / kColumns / kRows, i / kColumns % kRows, i % kColumns);
    int32_t& sum = expected[(step / 16 * kRows + row) * kColumns + column];
    sum = static_cast<int32_t>(add_quad(sum, a[row * 50 + step / 16 * 20 + step % 16], b[step * kColumns + column]));
  }
  EXPECT_EQ(sums, expected);
}

}  // namespace
}  // namespace lowbeam::testing
