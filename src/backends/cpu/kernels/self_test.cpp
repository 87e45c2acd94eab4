#include "backends/cpu/kernels/self_test.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <mutex>
#include <random>

#include "backends/cpu/kernels/bfloat16_gemm.h"
#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/kernels/install.h"
#include "backends/cpu/kernels/quantized_gemm.h"

namespace lowbeam::cpu {
namespace {

/// Small whole numbers, whose sums are exact in any order. The sizes leave a part of a tile over along each axis.
class Trial {
 public:
  Trial(const Kernels& kernels, TrialMatMul matmul) : kernels_(kernels), matmul_(matmul) {
    std::minstd_rand random(1);  // NOLINT(cert-*)
    const int bits = matmul == TrialMatMul::kNibbleBlocks ? 4 : 8;
    const auto filled = [&](int64_t rows, int64_t columns, int width) {
      auto* floats = scope_.take<float>(rows * columns);
      std::generate_n(floats, rows * columns, [&] {
        return static_cast<float>(static_cast<int>(random() % (1U << width)) - (1 << (width - 1)));
      });
      return Matrix{floats, DType::kF32, columns, 1};
    };
    const int64_t width = kernels.panel_width;
    const int64_t padded = round_up(kColumns, width);
    a_ = filled(kRows, kDepth, 8);
    const Matrix b = filled(kDepth, kColumns, bits);
    halves_ = {scope_.take<uint16_t>(padded * kDepth), DType::kBF16, kDepth, width};
    pack(kernels, b, halves_, kColumns);

    const Matrix bytes{scope_.take<int8_t>(kDepth * kColumns), DType::kI8, kColumns, 1};
    convert(kernels, b, bytes, kDepth, kColumns);
    auto* ones = scope_.take<float>(padded);
    std::fill_n(ones, padded, 1.0F);
    quantized_ = {{nullptr, DType::kI8, bits, kDepth, width},
                  {ones, DType::kF32, 1, width},
                  {scope_.zeros(padded), DType::kF32, 1, width}};
    quantized_.integers.words = scope_.take<uint32_t>(quantized_.integers.word_count(kColumns));
    pack(kernels, bytes, quantized_.integers, kColumns);
    rows_.block = matmul == TrialMatMul::kIntegerRows ? 0
                  : bits == 8                         ? IntegerRows::kByteBlock
                                                      : IntegerRows::kNibbleBlock;
    rows_.stride = IntegerRows::stride_for(kernels, kDepth, rows_.block);
    rows_.words = scope_.take<uint32_t>(kRows * rows_.stride);
    round_rows(kernels, scratch_, a_, rows_, kRows, kDepth);
  }

  /// Returns the seconds that it took.
  double run() {
    const auto take = [&](int64_t first, int64_t rows, const Matrix& strip) {
      convert(kernels_, strip, {result.data() + first * kColumns, DType::kF32, kColumns, 1}, rows, kColumns);
    };
    const auto start = std::chrono::steady_clock::now();
    if (matmul_ != TrialMatMul::kBFloat16) {
      multiply(kernels_, scratch_, rows_, quantized_, kRows, kColumns, {take});
    } else if (kernels_.bfloat16) {
      multiply_bfloat16(kernels_, scratch_, LeftRows::of(a_), halves_, kRows, kColumns, {}, {take});
    } else {
      multiply(kernels_, scratch_, LeftRows::of(a_), halves_, kRows, kColumns, {}, {take});
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::vector<float> result = std::vector<float>(kRows * kColumns);

 private:
  static constexpr int64_t kRows = 94;
  static constexpr int64_t kColumns = 125;
  static constexpr int64_t kDepth = 480;

  const Kernels& kernels_;
  TrialMatMul matmul_;
  Scratch scratch_;
  Scratch::Scope scope_{scratch_};
  Matrix a_;
  Panels halves_;
  QuantizedPanels quantized_;
  IntegerRows rows_{};
};

/// A small gain is not worth it: a choice that noise could flip would change results from one process to the next.
constexpr double kWorthwhile = 1.15;

/// Replaces the table by the candidate if that agrees in all these matmuls, and is at least so fast in them.
void try_candidate(Kernels& kernels, const Kernels& candidate, std::string_view name, double least_speed,
                   std::initializer_list<TrialMatMul> matmuls) {
  for (const TrialMatMul matmul : matmuls) {
    const Comparison comparison = compare_kernels(kernels, candidate, matmul);
    if (!comparison.agrees) {
      fmt::print(stderr,
                 "lowbeam: the kernel for {} gives wrong results here, and will not be used; please report this\n",
                 name);
    }
    if (!comparison.agrees || comparison.speed < least_speed) return;
  }
  kernels = candidate;
}

Kernels with_integer_instructions(Kernels kernels) {
  using enum TrialMatMul;
  Kernels candidate = kernels;
  if (!install_native_integer_gemm(candidate) || !install_native_block_gemm(candidate)) return kernels;
  try_candidate(kernels, candidate, "integer dot products", 0, {kIntegerRows, kByteBlocks, kNibbleBlocks});
  if (kernels.quantized.multiply_integers != candidate.quantized.multiply_integers) return kernels;
  for (const IntegerUnit& unit : available_integer_units()) {
    if (unit.tile_rows != kernels.quantized.tile_rows || unit.tile_columns != kernels.panel_width) continue;
    (candidate = kernels).quantized.unit_for_rows = unit.for_rows;
    try_candidate(kernels, candidate, unit.name, kWorthwhile, {kIntegerRows});
    (candidate = kernels).quantized.byte_blocks.unit = unit.for_blocks;
    try_candidate(kernels, candidate, unit.name, kWorthwhile, {kByteBlocks});
  }
  return kernels;
}

Kernels with_bfloat16_instructions(Kernels kernels) {
  for (const BFloat16Unit& unit : available_bfloat16_units()) {
    if (unit.tile_columns != kernels.panel_width) continue;
    Kernels candidate = kernels;
    candidate.bfloat16 = unit;
    try_candidate(kernels, candidate, unit.name, kWorthwhile, {TrialMatMul::kBFloat16});
  }
  return kernels;
}

template <auto kImprove>
const Kernels& once_for_each_instruction_set(const Kernels& kernels) {
  static std::mutex mutex;
  static std::map<std::string, Kernels> improved;
  const std::scoped_lock lock(mutex);
  if (!improved.contains(kernels.instruction_set)) improved.emplace(kernels.instruction_set, kImprove(kernels));
  return improved.at(kernels.instruction_set);
}

}  // namespace

Comparison compare_kernels(const Kernels& plain, const Kernels& candidate, TrialMatMul matmul) {
  constexpr int kRounds = 5;
  Trial first(plain, matmul);
  Trial second(candidate, matmul);
  std::pair best(first.run(), second.run());
  for (int round = 1; round < kRounds; ++round)
    best = {std::min(best.first, first.run()), std::min(best.second, second.run())};
  return {first.result == second.result, best.first / best.second};
}

void adopt_integer_instructions(Kernels& kernels) {
  kernels.quantized = once_for_each_instruction_set<with_integer_instructions>(kernels).quantized;
}

void adopt_bfloat16_instructions(Kernels& kernels) {
  kernels.bfloat16 = once_for_each_instruction_set<with_bfloat16_instructions>(kernels).bfloat16;
}

}  // namespace lowbeam::cpu
