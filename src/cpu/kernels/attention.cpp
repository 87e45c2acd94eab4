#include "cpu/kernels/attention.h"

#include <algorithm>
#include <limits>

#include "cpu/kernels/convert.h"
#include "cpu/kernels/gemm.h"

namespace lowbeam::cpu {
namespace {

/// The scores of one block take 24 kB, and stay in L1 between the two products.
constexpr int64_t kKeyBlock = 256;
constexpr int64_t kQueryBlock = 24;
constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

/// Each block of keys and values is packed once, and met by all the queries. A running softmax joins the blocks.
class BlockedAttention {
 public:
  BlockedAttention(const Kernels& kernels, const AttentionHead& head, int64_t first, int64_t count, Scratch& scratch)
      : kernels_(kernels),
        head_(head),
        first_(first),
        count_(count),
        width_(kernels.panel_width),
        scope_(scratch),
        queries_(dense(count, head.depth)),
        sums_(dense(count, round_up(head.value_depth, width_))),
        scores_(dense(kQueryBlock, round_up(std::min(head.keys, kKeyBlock), width_))),
        packed_keys_(dense(head.depth, scores_.row_stride).data),
        packed_values_(dense(scores_.row_stride, sums_.row_stride).data),
        mask_row_(dense(1, kKeyBlock).data),
        softmax_(scope_.take<RunningSoftmax>(count)) {}

  void run() {
    convert(kernels_, head_.query.from(first_, 0), queries_, count_, head_.depth);
    kernels_.scale(queries_.at<float>(0), count_ * head_.depth, head_.scale, nullptr);
    std::fill_n(sums_.at<float>(0), count_ * sums_.row_stride, 0.0F);
    std::fill_n(softmax_, count_, RunningSoftmax{kMinusInfinity, 0});

    const int64_t keys = visible_keys(count_ - 1, 0, head_.keys);
    for (int64_t key = 0; key < keys; key += kKeyBlock) {
      const int64_t length = std::min(kKeyBlock, keys - key);
      pack(kernels_, head_.key.from(key, 0).transposed(), {packed_keys_, DType::kF32, head_.depth, width_}, length);
      pack(kernels_, head_.value.from(key, 0), {packed_values_, DType::kF32, length, width_}, head_.value_depth);
      for (int64_t row = 0; row < count_; row += kQueryBlock) {
        attend_block(row, std::min(kQueryBlock, count_ - row), key, length);
      }
    }

    for (int64_t row = 0; row < count_; ++row) {
      const float sum = softmax_[row].sum;
      const bool gives_zero = sum == 0 && (head_.blind_query_gives_zero || head_.keys == 0);
      kernels_.scale(sums_.at<float>(row), head_.value_depth, gives_zero ? 0 : 1 / sum, nullptr);
    }
    convert(kernels_, sums_, head_.result.from(first_, 0), count_, head_.value_depth);
  }

 private:
  Matrix dense(int64_t rows, int64_t columns) { return {scope_.take<float>(rows * columns), DType::kF32, columns, 1}; }

  /// How many of `length` keys, from `key` on, the query in this row can see.
  int64_t visible_keys(int64_t row, int64_t key, int64_t length) const {
    return head_.causal ? std::clamp<int64_t>(first_ + row + 1 - key, 0, length) : length;
  }

  void attend_block(int64_t first_row, int64_t rows, int64_t key, int64_t packed_length) {
    const int64_t length = visible_keys(first_row + rows - 1, key, packed_length);
    if (length == 0) return;
    const PanelKernel multiply = kernels_.multiply[DType::kF32];
    multiply({queries_.at<float>(first_row), queries_.row_stride, packed_keys_, head_.depth * width_,
              scores_.at<float>(0), scores_.row_stride, rows, ceil_quotient(length, width_), head_.depth, false,
              packed_keys_});
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      auto* scores = scores_.at<float>(row - first_row);
      if (head_.mask) apply_mask(head_.mask->from(first_ + row, key), scores, length);
      std::fill(scores + visible_keys(row, key, length), scores + length, kMinusInfinity);
      const float factor = kernels_.continue_softmax(scores, length, softmax_[row]);
      if (key > 0 && factor != 1) kernels_.scale(sums_.at<float>(row), head_.value_depth, factor, nullptr);
    }
    multiply({scores_.at<float>(0), scores_.row_stride, packed_values_, packed_length * width_,
              sums_.at<float>(first_row), sums_.row_stride, rows, sums_.row_stride / width_, length, true,
              packed_values_});
  }

  void apply_mask(Matrix mask, float* scores, int64_t length) {
    const DType wanted = mask.dtype == DType::kBool ? DType::kBool : DType::kF32;
    if (mask.dtype != wanted || mask.column_stride != 1) {
      const Matrix staged{mask_row_, wanted, 0, 1};
      convert(kernels_, mask, staged, 1, length);
      mask = staged;
    }
    if (wanted == DType::kBool) {
      kernels_.hide_scores(scores, mask.data, length, head_.hidden_score);
    } else {
      kernels_.scale(scores, length, 1, mask.at<float>(0));
    }
  }

  const Kernels& kernels_;
  const AttentionHead& head_;
  int64_t first_;
  int64_t count_;
  int64_t width_;
  Scratch::Scope scope_;
  Matrix queries_;
  /// The weighted sums of values, not yet divided by the sums of the weights.
  Matrix sums_;
  Matrix scores_;
  void* packed_keys_;
  void* packed_values_;
  void* mask_row_;
  RunningSoftmax* softmax_;
};

}  // namespace

void attend(const Kernels& kernels, const AttentionHead& head, int64_t first, int64_t count, Scratch& scratch) {
  BlockedAttention(kernels, head, first, count, scratch).run();
}

}  // namespace lowbeam::cpu
