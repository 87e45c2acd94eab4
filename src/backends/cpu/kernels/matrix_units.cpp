// The instructions are inline assembly, since GCC 12's intrinsics for AMX do not declare the memory that they read, and
// the others need flags for the whole file.
#include "backends/cpu/kernels/matrix_units.h"

#if defined(__x86_64__) && defined(__linux__)

#include <cpuid.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "backends/cpu/kernels/x86_tiles.h"

namespace lowbeam::cpu {
namespace {

struct Amx {
  /// Another library may have used the tiles on this thread. Reading their configuration is cheaper than loading it.
  static void configure(const TileConfig& wanted) {
    TileConfig present(0, 0);
    asm volatile("sttilecfg %0" : "=m"(present));
    if (present != wanted) asm volatile("ldtilecfg %0" : : "m"(wanted));
  }

  template <int kTile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }

  template <int kTile>
  static void load(const void* rows, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(rows), "r"(stride), "i"(kTile) : "memory");
  }

  template <int kTile>
  static void store(void* rows, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(rows), "r"(stride), "i"(kTile) : "memory");
  }

  template <int kSums, int kLeft, int kRight>
  static void add_bfloat16() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
  }

  template <int kSums, int kLeft, int kRight>
  static void add_bytes() {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
  }
};

struct Zmm {
  __m512 words;

  [[gnu::target("avx512f")]] void load(const void* from) { words = _mm512_loadu_ps(from); }
  [[gnu::target("avx512f")]] void store(void* to) const { _mm512_storeu_ps(to, words); }

  [[gnu::target("avx512f")]] void broadcast(const void* from) {
    float word = 0;
    std::memcpy(&word, from, sizeof(word));
    words = _mm512_set1_ps(word);
  }

  [[gnu::target("avx512f")]] void add_pairs(const Zmm& a, const Zmm& b) {
    __m512 sum = words;
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a.words), "v"(b.words));
    words = sum;
  }
};

[[gnu::target("avx512f"), gnu::flatten]] void multiply_with_avx512(const uint16_t* a, int64_t a_stride,
                                                                   const uint16_t* b, int64_t depth, float* c,
                                                                   int64_t c_stride) {
  Avx512BFloat16<Zmm>::multiply(a, a_stride, b, depth, c, c_stride);
}

/// The registers eax, ebx, ecx and edx of the processor's extended features.
std::array<unsigned, 4> features(unsigned page) {
  std::array<unsigned, 4> words{};
  auto& [eax, ebx, ecx, edx] = words;
  __get_cpuid_count(7, page, &eax, &ebx, &ecx, &edx);
  return words;
}

bool may_use_amx(int feature_bit) {
  constexpr int kTileBit = 24;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  const unsigned wanted = 1U << kTileBit | 1U << feature_bit;
  return (features(0)[3] & wanted) == wanted && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

std::vector<BFloat16Unit> available_bfloat16_units() {
  constexpr int kAmxBit = 22;
  constexpr unsigned kAvx512Bit = 1U << 5;
  std::vector<BFloat16Unit> units;
  if (__builtin_cpu_supports("avx512f") && (features(1)[0] & kAvx512Bit) != 0) {
    units.emplace_back(Avx512BFloat16<Zmm>::unit()).multiply = multiply_with_avx512;
  }
  if (may_use_amx(kAmxBit)) units.push_back(AmxBFloat16<Amx>::unit());
  return units;
}

std::vector<IntegerUnit> available_integer_units() {
  constexpr int kAmxBit = 25;
  return may_use_amx(kAmxBit) ? std::vector{AmxIntegers<Amx>::unit()} : std::vector<IntegerUnit>();
}

}  // namespace lowbeam::cpu

#elif defined(__aarch64__) && defined(__linux__)

#include <arm_neon.h>
#include <asm/hwcap.h>
#include <sys/auxv.h>

#include <algorithm>

namespace lowbeam::cpu {
namespace {

// Each instruction multiplies two rows by two columns, with 8 bytes of depth, into a 2x2 square of sums.
constexpr int kRows = 12;
constexpr int kColumns = 8;

struct Squares {
  uint32x4_t sums[kRows / 2][kColumns / 2] = {};

  /// `right` has a vector for each two columns.
  template <auto kInstruction>
  void add(const void* a, int64_t stride_in_bytes, const uint32x4_t (&right)[kColumns / 2]) {
#pragma GCC unroll 6
    for (int pair = 0; pair < kRows / 2; ++pair) {
      const auto* row = static_cast<const uint8_t*>(a) + 2 * pair * stride_in_bytes;
      const uint32x4_t left = vreinterpretq_u32_u8(vcombine_u8(vld1_u8(row), vld1_u8(row + stride_in_bytes)));
#pragma GCC unroll 4
      for (int i = 0; i < kColumns / 2; ++i) kInstruction(sums[pair][i], left, right[i]);
    }
  }

  /// Calls `take(row, column, four sums)`.
  void for_each(const auto& take) const {
#pragma GCC unroll 12
    for (int i = 0; i < kRows; ++i) {
      const uint32x4_t first = sums[i / 2][i % 2 * 2];
      const uint32x4_t second = sums[i / 2][i % 2 * 2 + 1];
      take(i / 2 * 2, i % 2 * 4, vcombine_u32(vget_low_u32(first), vget_low_u32(second)));
      take(i / 2 * 2 + 1, i % 2 * 4, vcombine_u32(vget_high_u32(first), vget_high_u32(second)));
    }
  }
};

void bfmmla(uint32x4_t& sums, uint32x4_t a, uint32x4_t b) {
  asm(".arch armv8.2-a+bf16\n\tbfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(a), "w"(b));
}

void ummla(uint32x4_t& sums, uint32x4_t a, uint32x4_t b) {
  asm(".arch armv8.2-a+i8mm\n\tummla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
}

/// As with the dot product, `b` is made signed for a signed `a`.
void smmla(uint32x4_t& sums, uint32x4_t a, uint32x4_t b) {
  b = veorq_u32(b, vdupq_n_u32(0x80808080U));
  asm(".arch armv8.2-a+i8mm\n\tsmmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
}

[[gnu::flatten]] void multiply_bfloat16(const uint16_t* a, int64_t a_stride, const uint16_t* b, int64_t depth, float* c,
                                        int64_t c_stride) {
  Squares squares;
  for (int64_t k = 0; k < depth; k += 4, b += 4 * kColumns) {
    const auto two_columns = [&](int index) { return vreinterpretq_u32_u16(vld1q_u16(b + 8 * index)); };
    squares.add<bfmmla>(a + k, 2 * a_stride, {two_columns(0), two_columns(1), two_columns(2), two_columns(3)});
  }
  squares.for_each([&](int row, int column, uint32x4_t sums) {
    float* target = c + row * c_stride + column;
    vst1q_f32(target, vaddq_f32(vld1q_f32(target), vreinterpretq_f32_u32(sums)));
  });
}

template <auto kInstruction>
[[gnu::flatten]] void multiply_integers(const IntegerTileMatMul& matmul) {
  const uint32_t* b = matmul.b;
  for (int64_t block = 0; block * matmul.block_steps < matmul.steps; ++block) {
    const int64_t steps = std::min(matmul.block_steps, matmul.steps - block * matmul.block_steps);
    Squares squares;
    for (int64_t step = 0; step < steps; step += 2, b += 2 * kColumns) {
      const uint32x4x2_t low = vzipq_u32(vld1q_u32(b), vld1q_u32(b + kColumns));
      const uint32x4x2_t high = vzipq_u32(vld1q_u32(b + 4), vld1q_u32(b + kColumns + 4));
      squares.add<kInstruction>(matmul.a + block * matmul.block_stride + step, 4 * matmul.a_stride,
                                {low.val[0], low.val[1], high.val[0], high.val[1]});
    }
    squares.for_each([&](int row, int column, uint32x4_t sums) {
      vst1q_s32(matmul.sums + (block * kRows + row) * kColumns + column, vreinterpretq_s32_u32(sums));
    });
  }
}

}  // namespace

std::vector<BFloat16Unit> available_bfloat16_units() {
  if ((getauxval(AT_HWCAP2) & HWCAP2_BF16) == 0) return {};
  return {{"BFMMLA", kRows, kColumns, 4, 4, multiply_bfloat16}};
}

std::vector<IntegerUnit> available_integer_units() {
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) == 0) return {};
  return {{"I8MM", kRows, kColumns, multiply_integers<ummla>, multiply_integers<smmla>}};
}

}  // namespace lowbeam::cpu

#else

namespace lowbeam::cpu {

std::vector<BFloat16Unit> available_bfloat16_units() { return {}; }
std::vector<IntegerUnit> available_integer_units() { return {}; }

}  // namespace lowbeam::cpu

#endif
