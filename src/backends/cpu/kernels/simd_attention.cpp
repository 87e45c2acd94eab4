// The attention kernels other than the matmuls: online softmax, masking and matrix-vector products.
#include <algorithm>
#include <limits>
#include <utility>

#include "backends/cpu/kernels/install.h"
#include "base/checked.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/batch-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

HWY_INLINE Vector unordered_max(Vector a, Vector b) { return hn::Max(a, b); }

/// Pads the last vector with minus infinity. The maximum may ignore a NaN.
HWY_INLINE float pad_and_find_max(float* scores, int64_t length) {
  const int64_t last = (length - 1) / kLanes * kLanes;
  Vector max = hn::IfThenElse(hn::FirstN(kFloats, length - last), load(scores + last), splat(kMinusInfinity));
  store(max, scores + last);
  Batch<4> maxima = splat_batch<4>(kMinusInfinity);
  int64_t i = 0;
  for (; i + Batch<4>::kLength <= last; i += Batch<4>::kLength)
    maxima = each<unordered_max>(maxima, load_batch<4>(scores + i));
  for (; i < last; i += kLanes) max = hn::Max(max, load(scores + i));
  const Vector* four = maxima.vectors;
  return max_of_lanes(hn::Max(max, hn::Max(hn::Max(four[0], four[1]), hn::Max(four[2], four[3]))));
}

template <int kCount>
HWY_INLINE void exponentiate(float*& scores, const float* end, float max, Vector& sum) {
  for (; scores + kCount * kLanes <= end; scores += kCount * kLanes) {
    const Batch<kCount> weights = softmax_weight(load_batch<kCount>(scores), max);
    store(weights, scores);
    Vector part = weights.vectors[0];
    for (int i = 1; i < kCount; ++i) part = hn::Add(part, weights.vectors[i]);
    sum = hn::Add(sum, part);
  }
}

// The rows are independent within each loop, so the processor can overlap them.
void continue_softmax(const Matrix& scores, int64_t rows, int64_t length, const RunningSoftmax& state) {
  // As long as every score of a row is masked, all its weights are 0.
  const auto shift = [](float max) { return max == kMinusInfinity ? 0 : max; };
  for (int64_t row = 0; row < rows; ++row) {
    const float max = std::max(state.max[row], pad_and_find_max(scores.at<float>(row), length));
    state.factor[row] = std::exchange(state.max[row], max) - shift(max);
  }
  map_batches(
      state.factor, rows, [](const auto& fall) HWY_ATTR { return softmax_weight(fall, 0); }, state.factor);
  for (int64_t row = 0; row < rows; ++row) {
    auto* next = scores.at<float>(row);
    const float* end = next + round_up(length, kLanes);
    const float max = shift(state.max[row]);
    Vector sum = splat(0);
    exponentiate<4>(next, end, max, sum);
    exponentiate<3>(next, end, max, sum);
    exponentiate<1>(next, end, max, sum);
    state.sum[row] = state.sum[row] * state.factor[row] + sum_of_lanes(sum);
  }
}

void hide_scores(float* scores, const void* keep, int64_t length, float hidden) {
  const auto* flags = static_cast<const uint8_t*>(keep);
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) {
    const auto wide = hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<uint8_t, Floats>(), flags + i));
    store(hn::IfThenElse(hn::RebindMask(kFloats, hn::Eq(wide, hn::Zero(kWords))), splat(hidden), load(scores + i)),
          scores + i);
  }
  for (; i < length; ++i) scores[i] = flags[i] != 0 ? scores[i] : hidden;
}

template <class Stored>
void dot_rows(const float* x, const Matrix& matrix, float* out, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const Stored* y = static_cast<const Stored*>(matrix.data) + row * matrix.row_stride;
    Vector sum = splat(0);
    for (int64_t i = 0; i < columns; i += kLanes) sum = hn::MulAdd(load(x + i), load(y + i), sum);
    out[row] = sum_of_lanes(sum);
  }
}

template <int kCount, class Stored>
HWY_INLINE void add_columns(const float* weights, const Matrix& matrix, float* out, int64_t rows, int64_t& column,
                            int64_t end) {
  for (; column + kCount * kLanes <= end; column += kCount * kLanes) {
    Batch<kCount> sums = load_batch<kCount>(out + column);
    const Stored* y = static_cast<const Stored*>(matrix.data) + column;
    for (int64_t row = 0; row < rows; ++row, y += matrix.row_stride) {
      sums = each<mul_add>(load_batch<kCount>(y), weights[row], sums);
    }
    store(sums, out + column);
  }
}

template <class Stored>
void add_rows(const float* weights, const Matrix& matrix, float* out, int64_t rows, int64_t columns) {
  int64_t column = 0;
  add_columns<8, Stored>(weights, matrix, out, rows, column, columns);
  add_columns<4, Stored>(weights, matrix, out, rows, column, columns);
  add_columns<1, Stored>(weights, matrix, out, rows, column, columns);
}

void install(Kernels& kernels) {
  kernels.continue_softmax = continue_softmax;
  kernels.hide_scores = hide_scores;
  kernels.dot_rows[DType::kF32] = dot_rows<float>;
  kernels.dot_rows[DType::kF16] = dot_rows<Float16>;
  kernels.dot_rows[DType::kBF16] = dot_rows<BFloat16>;
  kernels.add_rows[DType::kF32] = add_rows<float>;
  kernels.add_rows[DType::kF16] = add_rows<Float16>;
  kernels.add_rows[DType::kBF16] = add_rows<BFloat16>;
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_attention(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
