#include "backends/cpu/kernels/attention.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/bfloat16_gemm.h"
#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/visible_keys.h"

namespace lowbeam::cpu {
namespace {

constexpr int64_t kKeyBlock = 512;
/// The scores of one block take 24 kB, and stay in L1 between the two matmuls.
constexpr int64_t kScores = 6144;
/// For up to this many queries, packing the keys and values costs more than it saves.
constexpr int64_t kFewQueries = 3;
constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

/// Each block of keys and values is packed once and used by all the queries. An online softmax combines the blocks.
class BlockedAttention {
 public:
  BlockedAttention(const Kernels& kernels, const AttentionHead& head, int64_t first, int64_t count, Scratch& scratch)
      : kernels_(kernels),
        head_(head),
        first_(first),
        count_(count),
        width_(kernels.panel_width),
        query_block_(query_block(kernels, head.keys)),
        packs_(head.queries > kFewQueries || !has_whole_panels(head.key, head.depth) ||
               !has_whole_panels(head.value, head.value_depth)),
        scope_(scratch),
        queries_(dense(count, head.depth)),
        sums_(dense(count, round_up(head.value_depth, width_))),
        scores_(dense(query_block_, round_up(std::min(head.keys, kKeyBlock), width_))),
        packed_keys_{dense(head.depth, scores_.row_stride).data, DType::kF32, head.depth, width_},
        packed_values_{dense(scores_.row_stride, sums_.row_stride).data, DType::kF32, 0, width_},
        staged_mask_(dense(query_block_, scores_.row_stride)),
        softmax_{scope_.take<float>(count), scope_.take<float>(count), scope_.take<float>(count)},
        visible_(scope_.take<KeyRange>(ceil_quotient(count, query_block_))) {
    const bool is_bfloat16 =
        head.query.dtype == DType::kBF16 && head.key.dtype == DType::kBF16 && head.value.dtype == DType::kBF16;
    if (!kernels.bfloat16 || !is_bfloat16 || head.queries < kMinBFloat16Rows || head.depth == 0) return;
    folded_keys_.emplace(kernels, scope_, query_block_, scores_.row_stride, head.depth);
    folded_values_.emplace(kernels, scope_, query_block_, head.value_depth, scores_.row_stride);
  }

  void run() {
    load_queries();
    std::fill_n(sums_.at<float>(0), count_ * sums_.row_stride, 0.0F);
    std::fill_n(softmax_.max, count_, kMinusInfinity);
    std::fill_n(softmax_.sum, count_, 0.0F);

    KeyRange all;
    for (int64_t row = 0; row < count_; row += query_block_) {
      all = all |
            (visible_[row / query_block_] = visible_keys(head_, first_ + row, std::min(query_block_, count_ - row)));
    }
    // Blocks and panels of keys start at fixed positions, so that no result depends on the other queries of this call.
    all.begin -= all.begin % width_;
    for (int64_t key = all.begin - all.begin % kKeyBlock; key < all.end; key += kKeyBlock) {
      load_keys(all & KeyRange{key, key + kKeyBlock});
      for (int64_t row = 0; row < count_; row += query_block_) {
        KeyRange keys = visible_[row / query_block_] & block_;
        if (keys.empty()) continue;
        keys.begin -= keys.begin % width_;
        attend_block(row, std::min(query_block_, count_ - row), keys);
      }
    }
    store_result();
  }

 private:
  Matrix dense(int64_t rows, int64_t columns) { return {scope_.take<float>(rows * columns), DType::kF32, columns, 1}; }

  bool has_whole_panels(const Matrix& matrix, int64_t columns) const {
    return matrix.column_stride == 1 && columns % width_ == 0;
  }

  static bool has_float_rows(const Matrix& matrix) { return matrix.dtype == DType::kF32 && matrix.column_stride == 1; }

  /// to = from * factor. There is a factor for each row, or one for all rows if `stride` is 0.
  void scale_rows(const Matrix& from, float* factors, int64_t stride, const Matrix& to, int64_t rows,
                  int64_t columns) const {
    const Link link{BinaryKind::kMul, {factors, DType::kF32, stride, 0}};
    kernels_.chain(from, {&link, 1}, to, rows, columns);
  }

  void load_queries() {
    const Matrix given = head_.query.from(first_, 0);
    if (!has_float_rows(given)) convert(kernels_, given, queries_, count_, head_.depth);
    float scale = folded_keys_ ? 1 : head_.scale;  // scaled queries would not be exact in bfloat16
    scale_rows(has_float_rows(given) ? given : queries_, &scale, 0, queries_, count_, head_.depth);
  }

  void load_keys(KeyRange keys) {
    block_ = keys;
    if (folded_keys_ && folded_values_) {
      folded_keys_->load_right(head_.key.from(keys.begin, 0).transposed(), keys.size(), head_.depth);
      folded_values_->load_right(head_.value.from(keys.begin, 0), head_.value_depth, keys.size());
      return;
    }
    if (!packs_) return;
    packed_values_.depth = keys.size();
    pack(kernels_, head_.key.from(keys.begin, 0).transposed(), packed_keys_, keys.size());
    pack(kernels_, head_.value.from(keys.begin, 0), packed_values_, head_.value_depth);
  }

  void attend_block(int64_t row, int64_t rows, KeyRange keys) {
    compute_scores(row, rows, keys);
    if (head_.mask) apply_mask(head_.mask->from(first_ + row, keys.begin), rows, keys.size());
    for (int64_t i = 0; head_.causal && i < rows; ++i) {
      const int64_t seen = std::clamp<int64_t>(first_ + row + i + 1 - keys.begin, 0, keys.size());
      std::fill(scores_.at<float>(i, seen), scores_.at<float>(i, keys.size()), kMinusInfinity);
    }
    kernels_.continue_softmax(scores_, rows, keys.size(), softmax_.from(row));
    if (block_.begin > visible_[row / query_block_].begin) {
      scale_rows(sums_.from(row, 0), softmax_.factor + row, 1, sums_.from(row, 0), rows, sums_.row_stride);
    }
    add_values(row, rows, keys);
  }

  void compute_scores(int64_t row, int64_t rows, KeyRange keys) {
    if (folded_keys_) {
      std::fill_n(scores_.at<float>(0), rows * scores_.row_stride, 0.0F);
      folded_keys_->load_left(LeftRows::of(queries_.from(row, 0)), head_.depth, rows, 0, head_.depth);
      folded_keys_->multiply(0, keys.begin - block_.begin, keys.size(), scores_);
      float scale = head_.scale;
      scale_rows(scores_, &scale, 0, scores_, rows, keys.size());
      return;
    }
    if (packs_) {
      kernels_.multiply[DType::kF32]({LeftRows::of(queries_.from(row, 0)),
                                      packed_keys_.from(keys.begin - block_.begin).data, head_.depth * width_,
                                      scores_.at<float>(0), scores_.row_stride, rows, keys.size(), head_.depth, false});
      return;
    }
    for (int64_t i = 0; i < rows; ++i) {
      kernels_.dot_rows[head_.key.dtype](queries_.at<float>(row + i), head_.key.from(keys.begin, 0),
                                         scores_.at<float>(i), keys.size(), head_.depth);
    }
  }

  void add_values(int64_t row, int64_t rows, KeyRange keys) {
    if (folded_values_) {  // this rounds the weights to bfloat16, as PyTorch's own kernel does
      folded_values_->load_left(LeftRows::of(scores_), keys.size(), rows, 0, keys.size());
      folded_values_->multiply(keys.begin - block_.begin, 0, head_.value_depth, sums_.from(row, 0));
      return;
    }
    if (packs_) {
      kernels_.multiply[DType::kF32]({LeftRows::of(scores_), packed_values_.panel(0).at(keys.begin - block_.begin),
                                      block_.size() * width_, sums_.at<float>(row), sums_.row_stride, rows,
                                      head_.value_depth, keys.size(), true});
      return;
    }
    for (int64_t i = 0; i < rows; ++i) {
      kernels_.add_rows[head_.value.dtype](scores_.at<float>(i), head_.value.from(keys.begin, 0),
                                           sums_.at<float>(row + i), keys.size(), head_.value_depth);
    }
  }

  void apply_mask(Matrix mask, int64_t rows, int64_t length) {
    const DType wanted = mask.dtype == DType::kBool ? DType::kBool : DType::kF32;
    if (mask.dtype != wanted || mask.column_stride != 1) {
      const bool repeats = mask.row_stride == 0;
      const Matrix staged{staged_mask_.data, wanted, repeats ? 0 : staged_mask_.row_stride, 1};
      convert(kernels_, mask, staged, repeats ? 1 : rows, length);
      mask = staged;
    }
    if (wanted == DType::kF32) {
      const Link link{BinaryKind::kAdd, mask};
      kernels_.chain(scores_, {&link, 1}, scores_, rows, length);
      return;
    }
    if (mask.row_stride == 0 && std::memchr(mask.data, 0, length) == nullptr) return;
    for (int64_t i = 0; i < rows; ++i)
      kernels_.hide_scores(scores_.at<float>(i), mask.at(i), length, head_.hidden_score);
  }

  void store_result() {
    const bool masked_row_gives_zero = head_.masked_row_gives_zero || head_.keys == 0;
    for (int64_t row = 0; row < count_; ++row) {
      softmax_.factor[row] = softmax_.sum[row] == 0 && masked_row_gives_zero ? 0 : 1 / softmax_.sum[row];
    }
    const Matrix result = head_.result.from(first_, 0);
    scale_rows(sums_, softmax_.factor, 1, has_float_rows(result) ? result : sums_, count_, head_.value_depth);
    if (!has_float_rows(result)) convert(kernels_, sums_, result, count_, head_.value_depth);
  }

  const Kernels& kernels_;
  const AttentionHead& head_;
  int64_t first_;
  int64_t count_;
  int64_t width_;
  int64_t query_block_;
  bool packs_;
  Scratch::Scope scope_;
  Matrix queries_;
  /// The weighted sums of values, not yet divided by the sums of the weights.
  Matrix sums_;
  Matrix scores_;
  Panels packed_keys_;
  Panels packed_values_;
  Matrix staged_mask_;
  RunningSoftmax softmax_;
  /// The visible keys of each block of queries.
  KeyRange* visible_;
  /// The current block of keys.
  KeyRange block_;
  /// These take the place of the packed keys and values on a processor that multiplies bfloat16.
  std::optional<FoldedOperands> folded_keys_;
  std::optional<FoldedOperands> folded_values_;
};

}  // namespace

int64_t query_block(const Kernels& kernels, int64_t keys) {
  return kScores / std::clamp<int64_t>(keys, 128, kKeyBlock) / kernels.tile_rows * kernels.tile_rows;
}

void attend(const Kernels& kernels, const AttentionHead& head, int64_t first, int64_t count, Scratch& scratch) {
  BlockedAttention(kernels, head, first, count, scratch).run();
}

}  // namespace lowbeam::cpu
