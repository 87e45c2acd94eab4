// Attention against one span of a paged cache. Every sum runs in the order of the keys, whatever the tile's shape.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "backends/cpu/kernels/install.h"
#include "backends/cpu/kernels/paged_attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd_paged_attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/batch-inl.h"
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lowbeam::cpu::HWY_NAMESPACE {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr int kMaxRows = 6;
constexpr int kPageVectors = kPageTokens / kLanes;

/// Prefetches a line of each stream in turn. It has no branch, so that a register tile can afford it.
struct Prefetches {
  std::array<uintptr_t, kStreams> next;
  int64_t step;

  HWY_INLINE void fetch() {
    prefetch(next[0]);
    next = {next[1], next[2], next[3], next[0] + step};
  }
};

/// Hands out the prefetching of one head's part of some pages.
class Prefetcher {
 public:
  HWY_INLINE Prefetcher(std::span<const std::byte* const> pages, int64_t head_bytes)
      : pages_(pages), head_bytes_(head_bytes) {}

  /// Once the pages are done, it gives an address that is in the cache.
  HWY_INLINE Prefetches take(int64_t lines) {
    if (offset_ >= length_ && !pages_.empty()) take_pages();
    const auto own = reinterpret_cast<uintptr_t>(this);
    if (offset_ >= length_) return {{own, own, own, own}, 0};
    Prefetches taken{streams_, kCacheLine};
    for (uintptr_t& address : taken.next) address += offset_;
    offset_ += lines / kStreams * kCacheLine;
    return taken;
  }

 private:
  /// Where there are too few pages, each is split.
  HWY_INLINE void take_pages() {
    const int64_t count = std::min<int64_t>(std::bit_floor(pages_.size()), kStreams);
    const int64_t parts = kStreams / count;
    offset_ = 0, length_ = head_bytes_ / parts;
    for (int64_t i = 0; i < kStreams; ++i)
      streams_[i] = reinterpret_cast<uintptr_t>(pages_[i / parts]) + i % parts * length_;
    pages_ = pages_.subspan(count);
  }

  std::span<const std::byte* const> pages_;
  int64_t head_bytes_;
  std::array<uintptr_t, kStreams> streams_{};
  int64_t offset_ = 0;
  int64_t length_ = 0;
};

/// A register tile.
template <int kRows, int kVectors>
struct Sums {
  Batch<kRows * kVectors> all;

  HWY_INLINE Sums() : all(splat_batch<kRows * kVectors>(0)) {}

  /// It prefetches as many bytes as it reads of `b`.
  template <class Stored>
  HWY_INLINE void add_products(const float* a, int64_t a_stride, const Stored* b, int64_t b_stride, int64_t depth,
                               Prefetcher& ahead) {
    constexpr int kLines = std::max<int>(kVectors * kLanes * sizeof(Stored) / kCacheLine, 1);
    Prefetches prefetches = ahead.take(depth * kLines);
#pragma GCC unroll 1
    for (const float* end = a + depth; a < end; a = opaque(a + 1), b = opaque(b + b_stride)) {
      for (int line = 0; line < kLines; ++line) prefetches.fetch();
      add_outer_product(a, a_stride, b);
    }
  }

  /// The shorter side stays in registers while the longer passes by.
  template <class Stored>
  HWY_INLINE void add_outer_product(const float* a, int64_t a_stride, const Stored* b) {
    constexpr bool kHoldsLeft = kRows < kVectors;
    constexpr int kHeld = std::min(kRows, kVectors);
    constexpr int kPassing = std::max(kRows, kVectors);
    const auto left = [&](int row) HWY_ATTR { return splat(a[row * a_stride]); };
    const auto right = [&](int vector) HWY_ATTR { return load(b + vector * kLanes); };
    Batch<kHeld> held;
#pragma GCC unroll 6
    for (int i = 0; i < kHeld; ++i) held.vectors[i] = kHoldsLeft ? left(i) : right(i);
#pragma GCC unroll 6
    for (int j = 0; j < kPassing; ++j) {
      const Vector passing = kHoldsLeft ? right(j) : left(j);
#pragma GCC unroll 6
      for (int i = 0; i < kHeld; ++i) {
        accumulate(all.vectors[kHoldsLeft ? i * kVectors + j : j * kVectors + i], held.vectors[i], passing);
      }
    }
  }

  HWY_INLINE void write(float* out, int64_t stride) const {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i)
      store(all.vectors[i], out + i / kVectors * stride + i % kVectors * kLanes);
  }
};

HWY_INLINE Vector either_max(Vector a, Vector b) { return hn::Max(a, b); }

/// Replaces a row's scores in the pages `all` by their weights, which are 0 outside `visible`.
void to_weights(float* scores, KeyRange all, KeyRange visible, float soft_cap, const PartialAttention& result) {
  for (int64_t key = all.begin; soft_cap != 0 && key < all.end; key += kLanes) {
    const Vector squashed = hn::Tanh(kFloats, hn::Div(load(scores + key), splat(soft_cap)));
    const Vector capped = hn::Mul(squashed, splat(soft_cap));
    store(hn::IfThenElse(hn::IsNaN(load(scores + key)), load(scores + key), capped), scores + key);
  }
  if (visible.empty()) visible = {all.begin, all.begin};
  std::fill(scores + all.begin, scores + visible.begin, kHidden);
  std::fill(scores + visible.end, scores + all.end, kHidden);

  constexpr int kCount = std::min(kPageVectors, 4);
  constexpr int64_t kLength = Batch<kCount>::kLength;
  Batch<kCount> maxima = splat_batch<kCount>(kHidden);
  for (int64_t key = all.begin; key < all.end; key += kLength) {
    maxima = each<either_max>(maxima, load_batch<kCount>(scores + key));
  }
  for (int i = 1; i < kCount; ++i) maxima.vectors[0] = hn::Max(maxima.vectors[0], maxima.vectors[i]);
  const float max = *result.max = max_of_lanes(maxima.vectors[0]);

  Vector sum = splat(0);
  for (int64_t key = all.begin; key < all.end; key += kLength) {
    const Batch<kCount> weights = softmax_weight(load_batch<kCount>(scores + key), max == kHidden ? 0 : max);
    store(weights, scores + key);
    Vector part = weights.vectors[0];
    for (int i = 1; i < kCount; ++i) part = hn::Add(part, weights.vectors[i]);
    sum = hn::Add(sum, part);
  }
  *result.sum = sum_of_lanes(sum);
}

template <int kRows, class Stored>
class Tile {
 public:
  static void attend(const SpanAttention& span, int64_t first_row, Prefetcher& ahead) {
    Tile(span, first_row, ahead).run();
  }

 private:
  static constexpr int kWidest = 4 * kRows + std::min(kRows, 4) < kRegisters ? 4 : 2;

  HWY_INLINE Tile(const SpanAttention& span, int64_t first_row, Prefetcher& ahead)  // NOLINT(*-member-init)
      : span_(span), ahead_(ahead), first_row_(first_row), result_(span.result.from(first_row)) {
    for (const KeyRange& own : span.visible.subspan(first_row, kRows)) keys_ = keys_ | own;
  }

  HWY_INLINE void run() {
    if (keys_.empty()) {
      std::fill_n(result_.sum, kRows, 0.0F);
      return;
    }
    const KeyRange pages{keys_.begin / kPageTokens, ceil_quotient(keys_.end, kPageTokens)};
    for (int64_t page = pages.begin; page < pages.end; ++page) compute_scores(page);
    for (int row = 0; row < kRows; ++row) {
      to_weights(scores_ + row * kSpanTokens, {pages.begin * kPageTokens, pages.end * kPageTokens},
                 span_.visible[first_row_ + row], span_.soft_cap, result_.from(row));
    }
    // The last vector of a row of values may reach into the next row, or into the keys. Those lanes are never used.
    const int64_t width = result_.weighted.row_stride;
    int64_t column = 0;
    for (; column + kWidest * kLanes <= width; column += kWidest * kLanes) add_values<kWidest>(pages, column);
    for (; column < width; column += kLanes) add_values<1>(pages, column);
  }

  HWY_INLINE const Stored* values_in(int64_t page) const { return reinterpret_cast<const Stored*>(span_.pages[page]); }
  HWY_INLINE const Stored* keys_in(int64_t page) const { return values_in(page) + kPageTokens * span_.value_depth; }

  HWY_INLINE void compute_scores(int64_t page) {
    constexpr int kVectors = std::min(kWidest, kPageVectors);
    for (int64_t slot = 0; slot < kPageTokens; slot += kVectors * kLanes) {
      if (page * kPageTokens + slot >= keys_.end) break;
      Sums<kRows, kVectors> sums;
      sums.add_products(span_.queries.at<float>(first_row_), span_.queries.row_stride, keys_in(page) + slot,
                        kPageTokens, span_.depth, ahead_);
      sums.write(scores_ + page * kPageTokens + slot, kSpanTokens);
    }
  }

  template <int kVectors>
  HWY_INLINE void add_values(KeyRange pages, int64_t column) {
    Sums<kRows, kVectors> sums;
    for (int64_t page = pages.begin; page < pages.end; ++page) {
      // Slots that no query sees may hold anything, even a NaN, so they are not multiplied by a weight of 0.
      const KeyRange keys = keys_ & KeyRange{page * kPageTokens, (page + 1) * kPageTokens};
      sums.add_products(scores_ + keys.begin, kSpanTokens,
                        values_in(page) + keys.begin % kPageTokens * span_.value_depth + column, span_.value_depth,
                        keys.size(), ahead_);
    }
    sums.write(result_.weighted.at<float>(0, column), result_.weighted.row_stride);
  }

  const SpanAttention& span_;
  Prefetcher& ahead_;
  int64_t first_row_;
  PartialAttention result_;
  /// Those that any of the tile's queries sees.
  KeyRange keys_;
  HWY_ALIGN float scores_[kRows * kSpanTokens];
};

template <class Stored, int... kIndex>
constexpr auto tiles_by_height(std::integer_sequence<int, kIndex...> /*heights*/) {
  return std::array{&Tile<kIndex + 1, Stored>::attend...};
}

template <class Stored>
void attend_to_span(const SpanAttention& span) {
  static constexpr auto kTiles = tiles_by_height<Stored>(std::make_integer_sequence<int, kMaxRows>());
  const int64_t rows = std::ssize(span.visible);
  const int64_t tiles = ceil_quotient(rows, kMaxRows);
  Prefetcher ahead(span.next_pages, kPageTokens * (span.depth + span.value_depth) * int64_t{sizeof(Stored)});
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t end = rows * (tile + 1) / tiles;
    kTiles[end - row - 1](span, row, ahead);
    row = end;
  }
}

void install(Kernels& kernels) {
  kernels.attend_to_span[DType::kF32] = attend_to_span<float>;
  kernels.attend_to_span[DType::kF16] = attend_to_span<Float16>;
  kernels.attend_to_span[DType::kBF16] = attend_to_span<BFloat16>;
}

}  // namespace
}  // namespace lowbeam::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lowbeam::cpu {
HWY_EXPORT(install);
void install_simd_paged_attention(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lowbeam::cpu
#endif
