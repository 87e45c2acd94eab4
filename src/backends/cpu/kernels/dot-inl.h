// Integer dot-product instructions, which add the products of one 32-bit word's elements to each lane of a sum. All are
// exact. Highway 1.0 has no four-way dot products, and its targets do not tell whether a processor has them.
//
// In each, `b` holds unsigned bytes of the right operand, and `a` holds one word of the left operand in every lane.
// `kRightBias` is subtracted from each byte of `b`.
#if defined(LOWBEAM_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOWBEAM_DOT_INL_H
#undef LOWBEAM_DOT_INL_H
#else
#define LOWBEAM_DOT_INL_H
#endif

#include "backends/cpu/kernels/vector-inl.h"

#if HWY_ARCH_X86
#include <cpuid.h>
#elif HWY_ARCH_ARM_A64 && defined(__linux__)
#include <sys/auxv.h>
#endif

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {

using Ints = hn::Vec<Integers>;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4

/// Uses two bytes per word, each widened to 16 bits, because `pmaddubsw`, which takes four, saturates. So `a` may be
/// signed too.
struct BaselineDot {
  static constexpr int kPerWord = 2;
  /// Float32 has no fused multiply-add before AVX2.
  static constexpr double kSpeed = HWY_TARGET <= HWY_AVX2 ? 1.3 : 2.5;
  static constexpr bool kIsLeftSigned = false;
  static constexpr int kRightBias = 0;

  HWY_INLINE static Ints add(Ints sum, Ints b, Ints a) {
#if HWY_TARGET <= HWY_AVX3
    return hn::Add(sum, Ints{_mm512_madd_epi16(a.raw, b.raw)});
#elif HWY_TARGET == HWY_AVX2
    return hn::Add(sum, Ints{_mm256_madd_epi16(a.raw, b.raw)});
#else
    return hn::Add(sum, Ints{_mm_madd_epi16(a.raw, b.raw)});
#endif
  }

  /// The sum of the two 16-bit halves of each lane.
  HWY_INLINE static Ints widened(Ints halves) { return add(hn::Zero(kIntegers), halves, hn::Set(kIntegers, 0x10001)); }

  /// Adds (a0 + b1) * (a1 + b0), which is a0 * b0 + a1 * b1 plus one term in `a` alone and one in `b` alone. This is
  /// Winograd's inner product. It trades a multiplication for an addition, which more of a core's ports can execute.
  HWY_INLINE static Ints add_crossed(Ints sum, Ints b0, Ints b1, Ints a0, Ints a1) {
#if HWY_TARGET <= HWY_AVX2
    // With intrinsics, GCC starts several multiplications before it accumulates one, and spills registers.
    Ints first;
    Ints second;
    asm("vpaddw %3, %6, %1\n\tvpaddw %4, %5, %2\n\tvpmaddwd %1, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(first.raw), "=&v"(second.raw)
        : "v"(b0.raw), "v"(b1.raw), "v"(a0.raw), "v"(a1.raw));
    return sum;
#else
    return add(sum, hn::Add(a0, b1), hn::Add(a1, b0));
#endif
  }
};

/// For an `a` that is signed, and lies in the upper byte of each half word. Its bits never meet those of `b`, so
/// `add_crossed` can add them with an OR, which still more ports execute. The sums are 256 times too large.
struct ShiftedDot : BaselineDot {
#if HWY_TARGET == HWY_AVX2
  HWY_INLINE static Ints add_crossed(Ints sum, Ints b0, Ints b1, Ints a0, Ints a1) {
    Ints first;
    Ints second;
    asm("vpor %3, %6, %1\n\tvpor %4, %5, %2\n\tvpmaddwd %1, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(first.raw), "=&v"(second.raw)
        : "v"(b0.raw), "v"(b1.raw), "v"(a0.raw), "v"(a1.raw));
    return sum;
  }
#endif

  /// Stores integers from -128 to 127 in that form. Every four go in the order 0, 2, 1, 3.
  HWY_INLINE static void store(Ints integers, int16_t* out) {
    HWY_ALIGN static constexpr int32_t kOrder[] = {0x03020100, 0x0B0A0908, 0x07060504, 0x0F0E0D0C};
    const hn::Rebind<int16_t, Floats> shorts;
    const Ints ordered = hn::TableLookupBytes(hn::ShiftLeft<8>(integers), hn::LoadDup128(kIntegers, kOrder));
    hn::StoreU(hn::DemoteTo(shorts, ordered), shorts, out);
  }

  /// Gives each lane the one that `add_crossed` multiplies it by.
  HWY_INLINE static Vector swap_pairs(Vector x) { return hn::Shuffle2301(x); }
};

/// For a `b` of up to 5 bits. It adds into the two 16-bit halves of each lane, which may wrap on the way.
struct NibbleDot {
  static constexpr int kPerWord = 4;
  static constexpr int kRightBias = 0;

  HWY_INLINE static Ints add(Ints sum, Ints b, Ints a) {
#if HWY_TARGET <= HWY_AVX3
    sum.raw = _mm512_add_epi16(sum.raw, _mm512_maddubs_epi16(b.raw, a.raw));
#elif HWY_TARGET == HWY_AVX2
    sum.raw = _mm256_add_epi16(sum.raw, _mm256_maddubs_epi16(b.raw, a.raw));
#else
    sum.raw = _mm_add_epi16(sum.raw, _mm_maddubs_epi16(b.raw, a.raw));
#endif
    asm volatile("" : "+v"(sum.raw));  // otherwise GCC reorders the sums and spills
    return sum;
  }

  HWY_INLINE static Ints widened(Ints sum) { return BaselineDot::widened(sum); }
};

#else

/// Emulates VNNI's dot product, a byte at a time.
struct BaselineDot {
  static constexpr int kPerWord = 4;
  static constexpr double kSpeed = 0.4;
  static constexpr bool kIsLeftSigned = true;
  static constexpr int kRightBias = 0;

  template <int kShift = 24>
  HWY_INLINE static Ints add(Ints sum, Ints b, Ints a) {
    const Ints field = hn::And(hn::ShiftRight<kShift>(b), hn::Set(kIntegers, 255));
    const Ints left = hn::ShiftRight<24>(hn::ShiftLeft<24 - kShift>(a));
    if constexpr (kShift > 0) sum = add<kShift - 8>(sum, b, a);
    return hn::Add(sum, hn::Mul(field, left));
  }
};

using ShiftedDot = BaselineDot;
using NibbleDot = BaselineDot;

#endif

#undef LOWBEAM_MAY_HAVE_NATIVE_DOT
#define LOWBEAM_MAY_HAVE_NATIVE_DOT 1

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

struct NativeDot {
  static constexpr int kPerWord = 4;
  static constexpr double kSpeed = 3.5;
  static constexpr bool kIsLeftSigned = true;
  static constexpr int kRightBias = 0;

  static bool is_available() {
    constexpr bool kIsWide = HWY_TARGET <= HWY_AVX3;
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    __get_cpuid_count(7, kIsWide ? 0 : 1, &eax, &ebx, &ecx, &edx);
    return kIsWide ? (ecx & bit_AVX512VNNI) != 0 : (eax & bit_AVXVNNI) != 0;
  }

  HWY_INLINE static Ints add(Ints sum, Ints b, Ints a) {
#if HWY_TARGET <= HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "v"(a.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(b.raw), "x"(a.raw));
#endif
    return sum;
  }
};

using NativeSignedDot = NativeDot;

#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON && defined(__linux__)

struct NativeDot {
  static constexpr int kPerWord = 4;
  static constexpr double kSpeed = 3.5;
  static constexpr bool kIsLeftSigned = false;

  static bool is_available() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

  HWY_INLINE static Ints add(Ints sum, Ints b, Ints a) {
    asm(".arch armv8.2-a+crypto+dotprod\n\tudot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(b.raw), "w"(a.raw));
    return sum;
  }
};

/// For a signed `a`. The instruction needs both sides alike, so `b` is made signed too.
struct NativeSignedDot {
  static constexpr int kPerWord = 4;
  static constexpr int kRightBias = 128;

  HWY_INLINE static Ints add(Ints sum, Ints b, Ints a) {
    b = hn::Xor(b, hn::BitCast(kIntegers, hn::Set(kWords, 0x80808080U)));
    asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(b.raw), "w"(a.raw));
    return sum;
  }
};

#else

#undef LOWBEAM_MAY_HAVE_NATIVE_DOT
#define LOWBEAM_MAY_HAVE_NATIVE_DOT 0

#endif

}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
