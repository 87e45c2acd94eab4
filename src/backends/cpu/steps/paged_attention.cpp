// Attention for the tokens of many sequences. The query heads that share keys, of consecutive tokens, are the rows of
// one matmul, so they read those keys once.
#include "backends/cpu/kernels/paged_attention.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/steps/lowering.h"
#include "base/error.h"
#include "base/index.h"

namespace lowbeam::cpu {
namespace {

/// Enough rows to hide the reading of a span behind arithmetic.
constexpr int64_t kMaxRows = 96;

class PagedAttentionStep : public Step {
 public:
  PagedAttentionStep(Lowering& lowering, const plan::Task& task, ir::Value node)
      : attention_(node.as<ir::PagedAttention>()->attention),
        layout_(node.as<ir::PagedAttention>()->layout),
        group_(node.size(1).constant_term() / layout_.heads),
        queries_(lowering.matrices(task.view_of(node.input(0)))),
        cache_(lowering.matrices(task.view_of(node.input(1)))),
        tables_(lowering.matrices(task.view_of(node.input(2)))),
        sequences_(lowering.matrices(task.view_of(node.input(3)))),
        positions_(lowering.matrices(task.view_of(node.input(4)))),
        result_(lowering.matrices(task.result)) {
    if (node.inputs().size() > 5) sinks_ = lowering.matrices(task.view_of(node.input(5)));
    if (!task.view_of(node.input(1)).has_dense_rows()) fail("the rows of a paged cache must be dense");
  }

  void run(const Frame& frame) const override {
    Scratch::Scope scope(frame.scratch[0]);
    const std::span<const Run> runs = find_runs(frame, scope);
    const bool is_long = std::ranges::any_of(runs, [](const Run& own) { return own.spans.size() > 1; });
    const bool has_few_rows = frame[positions_.columns.size] * group_ <= 2 * kMaxRows;
    if (is_long && has_few_rows && std::ssize(runs) * layout_.heads < frame.tasks_wanted()) {
      attend_span_by_span(frame, runs);
      return;
    }
    // A prompt's last tokens see the most keys, so they go first, and the threads finish together.
    const auto first_span_of = [&](int64_t task) {
      const Run& run = runs.rbegin()[task % std::ssize(runs)];
      return Span{run, task / std::ssize(runs), run.spans.begin};
    };
    frame.pool.run(layout_.heads * std::ssize(runs), [&](int64_t task, int thread) {
      attend(frame, first_span_of(task), first_span_of(task + 1), frame.scratch[thread]);
    });
  }

 private:
  /// Consecutive tokens of one sequence.
  struct Run {
    int64_t first;
    int64_t count;
    int64_t sequence;
    int64_t position;
    /// Those that any of its tokens sees.
    KeyRange spans;
  };

  /// One span of one head, as a run's tokens see it. It is empty if the head or the index is past the last.
  struct Span {
    const Run& run;
    int64_t head;
    int64_t index;
  };

  KeyRange keys_seen_at(int64_t position) const {
    const int64_t in_window = attention_.window == 0 ? 0 : position + 1 - attention_.window;
    const int64_t in_chunk = attention_.chunk == 0 ? 0 : position - position % attention_.chunk;
    return {std::max(in_window, in_chunk), position + 1};
  }

  std::span<const Run> find_runs(const Frame& frame, Scratch::Scope& scope) const {
    const int64_t tokens = frame[positions_.columns.size];
    Run* const runs = scope.take<Run>(tokens);
    Run* end = runs;
    for (int64_t token = 0; token < tokens; ++token) {
      const auto index = [&](const Matrices& vector, int64_t size) {
        return checked_index(*vector.at(frame, 0).at<int64_t>(0, token), size, false);
      };
      const int64_t sequence = index(sequences_, frame[tables_.rows.size]);
      const int64_t position = index(positions_, frame[tables_.columns.size] * kPageTokens);
      const bool continues = end != runs && end[-1].sequence == sequence &&
                             end[-1].position + end[-1].count == position && (end[-1].count + 1) * group_ <= kMaxRows;
      if (!continues) *end++ = {token, 0, sequence, position, {keys_seen_at(position).begin / kSpanTokens, 0}};
      ++end[-1].count;
      end[-1].spans.end = position / kSpanTokens + 1;
    }
    return {runs, end};
  }

  void attend(const Frame& frame, const Span& first, const Span& next_task, Scratch& scratch) const {
    const Run& run = first.run;
    const int64_t head = first.head;
    Scratch::Scope scope(scratch);
    const Matrix queries = scaled_queries(frame, run, head, scope);
    const PartialAttention total = before_any_key(frame, run, head, scope);
    const PartialAttention part = PartialAttention::take(frame.kernels, scope, run.count * group_, layout_.value_depth);
    for (int64_t span = run.spans.begin; span < run.spans.end; ++span) {
      attend_to_span(frame, {run, head, span}, span + 1 < run.spans.end ? Span{run, head, span + 1} : next_task,
                     queries, part, scratch);
      total.merge(part, run.count * group_);
    }
    store(frame, run, head, total);
  }

  /// For when there are too few heads to go round: threads take single spans, and merge them afterwards.
  void attend_span_by_span(const Frame& frame, std::span<const Run> runs) const {
    int64_t spans = 0;
    int64_t stride = 0;
    for (const Run& run : runs) {
      spans = std::max(spans, run.spans.size());
      stride = std::max(stride, round_up(run.count * group_, 16));  // so that no two tasks write to one cache line
    }
    const int64_t heads = std::ssize(runs) * layout_.heads;
    Scratch::Scope shared(frame.scratch[0]);
    const auto parts = PartialAttention::take(frame.kernels, shared, heads * spans * stride, layout_.value_depth);
    const auto span_of = [&](int64_t task) {
      const Run& run = runs[task / spans % std::ssize(runs)];
      return Span{run, task / spans / std::ssize(runs), run.spans.begin + task % spans};
    };
    frame.pool.run(heads * spans, [&](int64_t task, int thread) {
      const Span span = span_of(task);
      if (span.index >= span.run.spans.end) return;
      Scratch::Scope scope(frame.scratch[thread]);
      attend_to_span(frame, span, span_of(task + 1), scaled_queries(frame, span.run, span.head, scope),
                     parts.from(task * stride), frame.scratch[thread]);
    });
    frame.pool.run(heads, [&](int64_t task, int thread) {
      const Span first = span_of(task * spans);
      const Run& run = first.run;
      Scratch::Scope scope(frame.scratch[thread]);
      const PartialAttention total = before_any_key(frame, run, first.head, scope);
      for (int64_t span = 0; span < run.spans.size(); ++span) {
        total.merge(parts.from((task * spans + span) * stride), run.count * group_);
      }
      store(frame, run, first.head, total);
    });
  }

  Matrix scaled_queries(const Frame& frame, const Run& run, int64_t head, Scratch::Scope& scope) const {
    const Matrix rows{scope.take<float>(run.count * group_ * layout_.depth), DType::kF32, layout_.depth, 1};
    for (int64_t i = 0; i < run.count; ++i) {
      convert(frame.kernels, queries_.at(frame, run.first + i).from(head * group_, 0), rows.from(i * group_, 0), group_,
              layout_.depth);
    }
    auto scale = static_cast<float>(attention_.scale);
    const Link link{BinaryKind::kMul, {&scale, DType::kF32, 0, 0}};
    frame.kernels.chain(rows, {&link, 1}, rows, 1, run.count * group_ * layout_.depth);
    return rows;
  }

  PartialAttention before_any_key(const Frame& frame, const Run& run, int64_t head, Scratch::Scope& scope) const {
    const int64_t rows = run.count * group_;
    const PartialAttention state = PartialAttention::take(frame.kernels, scope, rows, layout_.value_depth);
    std::fill_n(state.max, rows, -std::numeric_limits<float>::infinity());
    std::fill_n(state.sum, rows, sinks_ ? 1.0F : 0.0F);
    std::fill_n(state.weighted.at<float>(0), rows * state.weighted.row_stride, 0.0F);
    if (sinks_) {
      const Matrix sinks = sinks_->at(frame, 0).from(0, head * group_);
      convert(frame.kernels, {sinks.data, sinks.dtype, 0, sinks.column_stride}, {state.max, DType::kF32, group_, 1},
              run.count, group_);
    }
    return state;
  }

  /// Where the head starts in each page that the run sees, or that comes before those.
  std::span<const std::byte*> pages_of(const Frame& frame, const Span& span, Scratch::Scope& scope) const {
    if (span.head >= layout_.heads || span.index >= span.run.spans.end) return {};
    const int64_t first = span.index * kSpanPages;
    const int64_t count = std::min(ceil_quotient(span.run.position + span.run.count, kPageTokens) - first, kSpanPages);
    const Matrix table = tables_.at(frame, 0).from(span.run.sequence, first);
    const Matrix cache = cache_.at(frame, 0).from(0, layout_.offset + span.head * layout_.head_size());
    const std::span pages(scope.take<const std::byte*>(kSpanPages), count);
    for (int64_t i = 0; i < count; ++i) {
      pages[i] = cache.at<std::byte>(checked_index(*table.at<int64_t>(0, i), frame[cache_.rows.size], false));
    }
    return pages;
  }

  void attend_to_span(const Frame& frame, const Span& span, const Span& next, const Matrix& queries,
                      const PartialAttention& result, Scratch& scratch) const {
    const Run& run = span.run;
    const int64_t start = span.index * kSpanTokens;
    Scratch::Scope scope(scratch);
    const std::span visible(scope.take<KeyRange>(run.count * group_), run.count * group_);
    for (int64_t i = 0; i < run.count; ++i) {
      const KeyRange keys = keys_seen_at(run.position + i) & KeyRange{start, start + kSpanTokens};
      std::ranges::fill(visible.subspan(i * group_, group_), KeyRange{keys.begin - start, keys.end - start});
    }
    frame.kernels.attend_to_span[cache_.dtype]({queries, visible, pages_of(frame, span, scope),
                                                pages_of(frame, next, scope), layout_.depth, layout_.value_depth,
                                                static_cast<float>(attention_.soft_cap), result});
  }

  void store(const Frame& frame, const Run& run, int64_t head, const PartialAttention& total) const {
    const Link link{BinaryKind::kDiv, {total.sum, DType::kF32, 1, 0}};
    frame.kernels.chain(total.weighted, {&link, 1}, total.weighted, run.count * group_, layout_.value_depth);
    for (int64_t i = 0; i < run.count; ++i) {
      convert(frame.kernels, total.weighted.from(i * group_, 0),
              result_.at(frame, run.first + i).from(head * group_, 0), group_, layout_.value_depth);
    }
  }

  ir::CausalAttention attention_;
  ir::PageLayout layout_;
  /// How many query heads share a head of keys.
  int64_t group_;
  /// A matrix for each token.
  Matrices queries_;
  Matrices cache_;
  Matrices tables_;
  Matrices sequences_;
  Matrices positions_;
  Matrices result_;
  std::optional<Matrices> sinks_;
};

}  // namespace

void lower_paged_attention(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<PagedAttentionStep>(lowering, task, task.headline()), task);
}

}  // namespace lowbeam::cpu
