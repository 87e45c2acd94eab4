// Conversions between float32 and narrower floats or 8-bit integers, and transposition.
#include <bit>

#include "backends/cpu/kernels/install.h"
#include "base/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_convert.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

template <class From>
void to_float(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) {
  const From* source = from.at<From>(0);
  float* target = to.at<float>(0);
  const int64_t source_stride = from.row_stride;
  const int64_t target_stride = to.row_stride;
  for (int64_t row = 0; row < rows; ++row) {
    map(
        target + row * target_stride, columns, [](Vector x) HWY_ATTR { return x; }, source + row * source_stride);
  }
}

/// Rounds to nearest even. Highway's own conversion truncates.
HWY_INLINE void store(Vector value, BFloat16* out) {
  const auto bits = hn::BitCast(kWords, value);
  const auto half_up = hn::Add(hn::Set(kWords, 0x7FFFU), hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1U)));
  const auto rounded = hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(value)), hn::Set(kWords, 0x7FC0U),
                                      hn::ShiftRight<16>(hn::Add(bits, half_up)));
  const hn::Rebind<uint16_t, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<Floats>(), rounded)), halves, &out->bits);
}

#if LOWBEAM_NATIVE_FLOAT16
HWY_INLINE void store(Vector value, Float16* out) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, value), halves, reinterpret_cast<hwy::float16_t*>(out));
}
#endif

/// Wraps modulo 256. A float outside int32's range is a multiple of 256 or not finite, and gives 0.
template <std::integral Byte>
HWY_INLINE void store(Vector value, Byte* out) {
  const Vector small = hn::IfThenElseZero(hn::Lt(hn::Abs(value), splat(0x1p31F)), value);
  const hn::Rebind<uint8_t, Floats> bytes;
  hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(kWords, hn::ConvertTo(kIntegers, small))), bytes,
             reinterpret_cast<uint8_t*>(out));
}

template <class To>
void from_float(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* source = from.at<float>(row);
    To* target = to.at<To>(row);
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) store(load(source + i), target + i);
    for (; i < columns; ++i) target[i] = cast_element<To>(source[i]);
  }
}

#if HWY_TARGET != HWY_SCALAR
/// Transposes a square with rows of 16 bytes. Each round interleaves the first half of the rows with the second, which
/// moves one bit of an element's row index into its column index.
template <class T>
HWY_INLINE void transpose_square(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int kSide = 16 / sizeof(T);
  const hn::FixedTag<T, kSide> tag;
  constexpr int kRounds = std::countr_zero<unsigned>(kSide);
  hn::Vec<decltype(tag)> rows[kRounds + 1][kSide];  // std::array is not compiled for the target
#pragma GCC unroll 8
  for (int i = 0; i < kSide; ++i) rows[0][i] = hn::LoadU(tag, from + i * from_stride);
#pragma GCC unroll 3
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 4
    for (int i = 0; i < kSide / 2; ++i) {
      rows[round + 1][2 * i] = hn::InterleaveLower(tag, rows[round][i], rows[round][i + kSide / 2]);
      rows[round + 1][2 * i + 1] = hn::InterleaveUpper(tag, rows[round][i], rows[round][i + kSide / 2]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[kRounds][i], tag, to + i * to_stride);
}

/// `T` has the size of an element.
template <class T>
void transpose(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = 16 / sizeof(T);
  const T* source = from.at<T>(0);
  T* target = to.at<T>(0);
  const int64_t source_stride = from.column_stride;
  const int64_t target_stride = to.row_stride;
  const int64_t whole_rows = rows / kSide * kSide;
  const int64_t whole_columns = columns / kSide * kSide;
  for (int64_t column = 0; column < whole_columns; column += kSide) {
    for (int64_t row = 0; row < whole_rows; row += kSide) {
      transpose_square(source + column * source_stride + row, source_stride, target + row * target_stride + column,
                       target_stride);
    }
  }
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = column < whole_columns ? whole_rows : 0; row < rows; ++row) {
      target[row * target_stride + column] = source[column * source_stride + row];
    }
  }
}
#endif

void install(Kernels& kernels) {
  kernels.convert_dense[DType::kF32][DType::kF32] = to_float<float>;
  kernels.convert_dense[DType::kF16][DType::kF32] = to_float<Float16>;
  kernels.convert_dense[DType::kBF16][DType::kF32] = to_float<BFloat16>;
  kernels.convert_dense[DType::kF8E4M3][DType::kF32] = to_float<Float8E4M3>;
  kernels.convert_dense[DType::kF8E5M2][DType::kF32] = to_float<Float8E5M2>;
  kernels.convert_dense[DType::kI8][DType::kF32] = to_float<int8_t>;
  kernels.convert_dense[DType::kU8][DType::kF32] = to_float<uint8_t>;
  kernels.convert_dense[DType::kF32][DType::kI8] = from_float<int8_t>;
  kernels.convert_dense[DType::kF32][DType::kU8] = from_float<uint8_t>;
  kernels.convert_dense[DType::kF32][DType::kBF16] = from_float<BFloat16>;
#if LOWBEAM_NATIVE_FLOAT16
  kernels.convert_dense[DType::kF32][DType::kF16] = from_float<Float16>;
#endif
#if HWY_TARGET != HWY_SCALAR
  kernels.transpose[DType::kF32] = transpose<float>;
  kernels.transpose[DType::kF16] = kernels.transpose[DType::kBF16] = transpose<uint16_t>;
#endif
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_convert(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
