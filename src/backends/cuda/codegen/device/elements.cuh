// The storage types of elements, and their loads, conversions and stores. This file includes no header, since parsing
// one would take longer than compiling most kernels.
#pragma once

using u8 = unsigned char;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

struct f16 {
  unsigned short bits;
};
struct bf16 {
  unsigned short bits;
};
struct f8e4m3 {
  u8 bits;
};
struct f8e5m2 {
  u8 bits;
};
/// A bool in memory. Any nonzero byte is true.
struct bool8 {
  u8 byte;
};

template <class A, class B>
constexpr bool kIsSame = false;
template <class T>
constexpr bool kIsSame<T, T> = true;
template <class T>
constexpr bool kIsFloat = kIsSame<T, f32> || kIsSame<T, f64>;

/// The low bytes of `from`, as a `To`.
template <class To, class From>
To from_bits(From from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

inline f32 infinity() { return from_bits<f32>(0x7F800000U); }

#ifdef __CUDA_ARCH__
inline f32 from_half(unsigned short bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

inline unsigned short to_half(f32 value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

inline unsigned short to_bfloat(f32 value) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

// Converts a stored element to the type that arithmetic on it is done in.
inline f32 to_compute(f16 x) { return from_half(x.bits); }
inline f32 to_compute(bf16 x) { return from_bits<f32>(static_cast<unsigned>(x.bits) << 16); }
inline f32 to_compute(f8e4m3 x) {
  const u32 magnitude = x.bits & 0x7FU;
  return from_half((magnitude == 0x7FU ? 0x7E00U : magnitude << 7) | (x.bits & 0x80U) << 8) * 256;
}
inline f32 to_compute(f8e5m2 x) { return from_half(x.bits << 8); }
inline u64 to_compute(u64 x) { return x; }  // it is only ever cast
inline f32 to_compute(f32 x) { return x; }
inline f64 to_compute(f64 x) { return x; }
inline bool to_compute(bool8 x) { return x.byte != 0; }
template <class Integer>
i64 to_compute(Integer x) {
  return x;
}

/// Rounds as base/float8.h does. `kLargest` is the encoding of everything that overflows.
template <int kFractionBits, u32 kBias, u32 kLargest>
u8 to_float8(f32 value) {
  constexpr int kDropped = 23 - kFractionBits;
  constexpr u32 kSmallestNormal = (128 - kBias) << 23;
  constexpr u32 kRounder = kSmallestNormal + (kDropped << 23);
  const u32 magnitude = from_bits<u32>(value) & 0x7FFFFFFFU;
  const u32 rebiased = magnitude - ((127 - kBias) << 23);
  const u32 rounded = magnitude < kSmallestNormal
                          ? from_bits<u32>(from_bits<f32>(magnitude) + from_bits<f32>(kRounder)) - kRounder
                          : (rebiased + (1U << (kDropped - 1)) - 1 + (rebiased >> kDropped & 1U)) >> kDropped;
  const u32 encoded = value != value ? 0x7FU : rounded < kLargest ? rounded : kLargest;
  return static_cast<u8>(encoded | (from_bits<u32>(value) >> 24 & 0x80U));
}

/// Converts from a compute type to a storage type, as `cast_element` does on the host.
template <class To, class From>
To to_storage(From x) {
  if constexpr (kIsSame<To, bool8>) {
    return {x != From{}};
  } else if constexpr (kIsSame<To, f16>) {
    return {to_half(static_cast<f32>(x))};
  } else if constexpr (kIsSame<To, bf16>) {
    return {to_bfloat(static_cast<f32>(x))};
  } else if constexpr (kIsSame<To, f8e4m3>) {
    return {to_float8<3, 7, 0x7E>(static_cast<f32>(x))};
  } else if constexpr (kIsSame<To, f8e5m2>) {
    return {to_float8<2, 15, 0x7C>(static_cast<f32>(x))};
  } else if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    if (kIsSame<To, u64> && x >= 0x1p63F && x < 0x1p64F) return static_cast<To>(x);
    return static_cast<To>(x >= -0x1p63F && x < 0x1p63F ? static_cast<i64>(x) : static_cast<i64>(1ULL << 63));
  } else {
    return static_cast<To>(x);
  }
}

/// A vector of adjacent elements, which is loaded and stored in accesses of up to 16 bytes.
template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth < 16 ? sizeof(T) * kWidth : 16) Pack {
  T at[kWidth];
};

template <int kBytes>
struct alignas(kBytes < 16 ? kBytes : 16) Words {
  unsigned at[kBytes / 4];
};

// Loading whole words keeps the compiler from splitting the access into one for each element.
template <int kWidth, class T>
Pack<T, kWidth> load(const T* from) {
  if constexpr (sizeof(T) * kWidth < 4) {
    return *reinterpret_cast<const Pack<T, kWidth>*>(from);
  } else {
    return from_bits<Pack<T, kWidth>>(*reinterpret_cast<const Words<sizeof(T) * kWidth>*>(from));
  }
}

/// The kernel must not read what it has stored.
template <int kWidth, class T>
void store(T* to, const Pack<T, kWidth>& pack) {
  if constexpr (sizeof(T) * kWidth < 4) {
    *reinterpret_cast<Pack<T, kWidth>*>(to) = pack;
#ifdef __CUDA_ARCH__
  } else if constexpr (sizeof(T) * kWidth >= 16) {  // the compiler splits some of these even as words
    const auto words = from_bits<Words<sizeof(T) * kWidth>>(pack);
    for (int i = 0; i < sizeof(T) * kWidth / 4; i += 4) {
      asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to) + 4 * i),
                   "r"(words.at[i]), "r"(words.at[i + 1]), "r"(words.at[i + 2]), "r"(words.at[i + 3]));
    }
#endif
  } else {
    *reinterpret_cast<Words<sizeof(T) * kWidth>*>(to) = from_bits<Words<sizeof(T) * kWidth>>(pack);
  }
}

inline u64 global_thread_id() { return static_cast<u64>(blockIdx.x) * blockDim.x + threadIdx.x; }

/// Returns a flat position's index along the innermost axis, and leaves the position within the outer axes.
template <class Unsigned>
i64 pop_index(Unsigned& position, i64 size) {
  const Unsigned index = position % static_cast<Unsigned>(size);
  position /= static_cast<Unsigned>(size);
  return static_cast<i64>(index);
}

inline i64 rolled(i64 index, i64 shift, i64 length) { return index + shift - (index + shift < length ? 0 : length); }

/// From sm_90 on, a kernel is launched before the one ahead of it has finished, which hides the time that launching
/// takes. So every thread must call this before it touches memory or returns.
inline void follow_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");  // after the wait, so that only two kernels overlap
#endif
}

/// An error report in host memory, which the host reads once the kernel has finished.
struct Fault {
  i64 has_happened;
  i64 index;
};
