// A row of weights with the errors e changes the layer's results by e H e^T, where H is the inputs' second moments.
// With H = R^T R for an upper triangular R, that is the sum over k of (R[k, k] e[k] + R[k, k+1:] . e[k+1:])^2. So the
// weights are rounded from the last to the first, and each is aimed at the value that cancels its term.
#include "backends/cpu/weights/rounding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/kernels/gemm.h"
#include "base/element.h"
#include "ir/quantization.h"

namespace lowbeam::cpu {
namespace {

constexpr int64_t kGroup = ir::kNibbleBlock;
/// This many rows of the weight are rounded side by side, in the lanes of vectors.
constexpr int64_t kStrip = 64;

/// target += sign * a * b
void add_product(const Kernels& kernels, Scratch& scratch, float sign, const Matrix& a, const Matrix& b,
                 const Matrix& target, int64_t columns, int64_t depth) {
  const auto take = [&](int64_t first, int64_t rows, const Matrix& strip) {
    for (int64_t row = 0; row < rows; ++row) {
      const float* from = strip.at<float>(row);
      float* to = target.at<float>(first + row);
      for (int64_t i = 0; i < columns; ++i) to[i] += sign * from[i];
    }
  };
  multiply(kernels, scratch, LeftRows::of(a), b, kGroup, columns, depth, {take});
}

/// What the inputs say about how to round.
class Feedback {
 public:
  /// For each input, its mean square, relative to the others'.
  std::vector<float> importance;
  /// The inputs from the least important to the most, which is rounded first.
  std::vector<int64_t> order;

  Feedback(const Kernels& kernels, std::span<Scratch> scratch, const Tensor& moments, PoolHandle& pool)
      : importance(moments.shape()[0]), order(importance.size()), size_(std::ssize(order)), factor_(size_ * size_) {
    /// Added to the diagonal, so that a direction that the calibration happens to lack is not thought free.
    constexpr float kDamping = 0.1F;
    const float* given = moments.data<float>();
    double mean = std::numeric_limits<float>::min();
    for (int64_t i = 0; i < size_; ++i) mean += given[i * size_ + i] / static_cast<double>(size_);
    const auto unit = static_cast<float>(1 / mean);
    for (int64_t i = 0; i < size_; ++i) importance[i] = given[i * size_ + i] * unit + kDamping;
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t i) { return importance[i]; });
    for (int64_t i = 0; i < size_; ++i) {
      for (int64_t j = i; j < size_; ++j) row(i)[j] = given[order[i] * size_ + order[j]] * unit;
      row(i)[i] += kDamping;
    }
    for (int64_t first = 0; first < size_; first += kGroup) factorize_rows(kernels, scratch, first, pool);
    for (int64_t i = 0; i < size_; ++i) divide(i, row(i)[i]);
  }

  /// R in that order, with each row divided by its diagonal element.
  Matrix factor() { return {factor_.data(), DType::kF32, size_, 1}; }

 private:
  float* row(int64_t index) { return factor_.data() + index * size_; }

  void divide(int64_t index, float divisor) {
    for (float& element : std::span(row(index), size_).subspan(index)) element /= divisor;
  }

  /// One block of rows of Cholesky's factorization.
  void factorize_rows(const Kernels& kernels, std::span<Scratch> scratch, int64_t first, PoolHandle& pool) {
    constexpr int64_t kColumns = 128;
    Scratch::Scope scope(scratch[0]);
    const Matrix above{scope.take<float>(kGroup * first), DType::kF32, first, 1};
    convert(kernels, factor().from(0, first).transposed(), above, kGroup, first);
    pool.run(ceil_quotient(size_ - first, kColumns), [&](int64_t task, int thread) {
      const int64_t column = first + task * kColumns;
      add_product(kernels, scratch[thread], -1, above, factor().from(0, column), factor().from(first, column),
                  std::min(kColumns, size_ - column), first);
    });
    for (int64_t i = first; i < first + kGroup; ++i) {
      constexpr float kLeastPivot = 1e-3F;  // only rounding errors could take one below the damping
      divide(i, std::sqrt(row(i)[i] = std::max(row(i)[i], kLeastPivot)));
      const float* done = row(i);
      for (int64_t later = i + 1; later < first + kGroup; ++later) {
        const float share = done[later];
        float* target = row(later);
        for (int64_t j = later; j < size_; ++j) target[j] -= share * done[j];
      }
    }
  }

  int64_t size_;
  std::vector<float> factor_;
};

/// Some rows of the weight, transposed.
class Strip {
 public:
  Strip(const Kernels& kernels, Scratch& scratch, const Matrix& rows, int64_t count, int64_t depth, int bits)
      : kernels_(kernels), scratch_(scratch), scope_(scratch), count_(count), depth_(depth), bits_(bits) {
    convert(kernels, rows.transposed(), weights_, depth, count);
  }

  /// `importance` has a number for each input, or is null.
  void search(const float* importance) {
    for (int64_t group = 0; group < depth_ / kGroup; ++group) {
      auto* scales = scales_.at<float>(group);
      kernels_.quantized.search_groups(weights_.from(group * kGroup, 0),
                                       importance != nullptr ? importance + group * kGroup : nullptr, bits_, kStrip,
                                       scales, zeros_.at<float>(group));
      // A bfloat16 scale is coarse, but the integers are computed from the rounded scale, and it has float32's range.
      for (float& scale : std::span(scales, kStrip)) scale = cast_element<float>(cast_element<BFloat16>(scale));
    }
  }

  void round_to_nearest() {
    for (int64_t input = 0; input < depth_; ++input) round(input, weights_.at<float>(input), errors_.at<float>(input));
  }

  void round_with(Feedback& feedback) {
    const Matrix targets = floats(kGroup);
    for (int64_t end = depth_; end > 0; end -= kGroup) {
      const int64_t first = end - kGroup;
      for (int64_t i = 0; i < kGroup; ++i) {
        std::copy_n(weights_.at<float>(feedback.order[first + i]), kStrip, targets.at<float>(i));
      }
      add_product(kernels_, scratch_, 1, feedback.factor().from(first, end), errors_.from(end, 0), targets, kStrip,
                  depth_ - end);
      for (int64_t k = end - 1; k >= first; --k) {
        const float* shares = feedback.factor().at<float>(k);
        float* __restrict target = targets.at<float>(k - first);
        for (int64_t j = k + 1; j < end; ++j) {
          const float* __restrict error = errors_.at<float>(j);
          for (int64_t i = 0; i < kStrip; ++i) target[i] += shares[j] * error[i];
        }
        round(feedback.order[k], target, errors_.at<float>(k));
      }
    }
  }

  void write(const RoundedWeight& rounded, int64_t first_row) const {
    for (const auto& [from, to] :
         {std::pair(integers_, rounded.integers), {scales_, rounded.scale}, {zeros_, rounded.zero}}) {
      const int64_t length = to.shape().back();
      convert(kernels_, from.transposed(), Matrix{to.data<void>(), to.dtype(), length, 1}.from(first_row, 0), count_,
              length);
    }
  }

 private:
  Matrix floats(int64_t rows) { return {scope_.zeros(rows * kStrip), DType::kF32, kStrip, 1}; }

  /// Gives one input's weights the integers that are nearest to `target`.
  void round(int64_t input, const float* __restrict target, float* __restrict errors) {
    constexpr float kRounder = 0x1.8p23F;
    const auto top = static_cast<float>((1 << bits_) - 1);
    const float* weights = weights_.at<float>(input);
    const float* scales = scales_.at<float>(input / kGroup);
    const float* zeros = zeros_.at<float>(input / kGroup);
    float* __restrict integers = integers_.at<float>(input);
    for (int64_t i = 0; i < kStrip; ++i) {
      const float unrounded = target[i] / scales[i] + zeros[i];
      integers[i] = (std::min(top, std::max(0.0F, unrounded)) + kRounder) - kRounder;
      errors[i] = weights[i] - (integers[i] - zeros[i]) * scales[i];
    }
  }

  const Kernels& kernels_;
  Scratch& scratch_;
  Scratch::Scope scope_;
  int64_t count_;
  int64_t depth_;
  int bits_;
  Matrix weights_ = floats(depth_);
  Matrix integers_ = floats(depth_);
  Matrix errors_ = floats(depth_);
  Matrix scales_ = floats(depth_ / kGroup);
  Matrix zeros_ = floats(depth_ / kGroup);
};

}  // namespace

RoundedWeight round_in_groups(const Tensor& weight, int bits, const std::optional<Tensor>& moments, PoolHandle& pool) {
  const Kernels kernels = Kernels::select();
  const int64_t depth = weight.shape().back();
  const int64_t rows = weight.count() / depth;
  Extents by_group = weight.shape();
  by_group.back() /= kGroup;
  RoundedWeight rounded{Tensor::uninitialized(DType::kU8, weight.shape()),
                        Tensor::uninitialized(DType::kBF16, by_group), Tensor::uninitialized(DType::kU8, by_group)};

  std::vector<Scratch> scratch(pool.size());
  std::optional<Feedback> feedback;
  if (moments) feedback.emplace(kernels, scratch, moments->dense(), pool);
  const Tensor dense = weight.dense();
  pool.run(ceil_quotient(rows, kStrip), [&](int64_t task, int thread) {
    const Matrix all{dense.data<float>(), DType::kF32, depth, 1};
    Strip strip(kernels, scratch[thread], all.from(task * kStrip, 0), std::min(kStrip, rows - task * kStrip), depth,
                bits);
    strip.search(feedback ? feedback->importance.data() : nullptr);
    feedback ? strip.round_with(*feedback) : strip.round_to_nearest();
    strip.write(rounded, task * kStrip);
  });
  return rounded;
}

}  // namespace lowbeam::cpu
