// Puts the keys and values of a step's tokens into their slots of a paged cache, which the result already holds.
#include <algorithm>

#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/kernels/paged_attention.h"
#include "backends/cpu/steps/lowering.h"
#include "base/error.h"
#include "base/index.h"

namespace lowbeam::cpu {
namespace {

static_assert(kPageTokens == ir::PageLayout::kTokens);

class WriteCacheStep : public Step {
 public:
  WriteCacheStep(Lowering& lowering, const plan::Task& task, ir::Value node)
      : layout_(node.as<ir::WriteCache>()->layout),
        keys_(lowering.matrices(task.view_of(node.input(1)).permuted({1, 0, 2}))),
        values_(lowering.matrices(task.view_of(node.input(2)).permuted({1, 0, 2}))),
        slots_(lowering.matrices(task.view_of(node.input(3)))),
        cache_(lowering.matrices(task.result)) {
    if (!task.result.has_dense_rows()) fail("the rows of a paged cache must be dense");
  }

  void run(const Frame& frame) const override {
    const int64_t tokens = frame[slots_.columns.size];
    const int64_t share = std::clamp<int64_t>(ceil_quotient(tokens, frame.pool.size()), 1, kPageTokens);
    const Matrix slots = slots_.at(frame, 0);
    frame.pool.run(ceil_quotient(tokens, share), [&](int64_t task, int /*thread*/) {
      const int64_t end = std::min(tokens, (task + 1) * share);
      for (int64_t first = task * share, count = 0; first < end; first += count) {
        const int64_t slot = checked_index(*slots.at<int64_t>(0, first), frame[cache_.rows.size] * kPageTokens, false);
        const int64_t room = std::min(end - first, kPageTokens - slot % kPageTokens);
        count = 1;
        while (count < room && *slots.at<int64_t>(0, first + count) == slot + count) ++count;
        write(frame, first, count, slot);
      }
    });
  }

 private:
  /// Writes tokens to consecutive slots of one page.
  void write(const Frame& frame, int64_t first, int64_t count, int64_t slot) const {
    for (int64_t head = 0; head < layout_.heads; ++head) {
      const Matrix start = cache_.at(frame, 0).from(slot / kPageTokens, layout_.offset + head * layout_.head_size());
      const Matrix values{start.at(0, slot % kPageTokens * layout_.value_depth), start.dtype, layout_.value_depth, 1};
      const Matrix keys{start.at(0, kPageTokens * layout_.value_depth + slot % kPageTokens), start.dtype, 1,
                        kPageTokens};
      convert(frame.kernels, values_.at(frame, head).from(first, 0), values, count, layout_.value_depth);
      const Matrix source = keys_.at(frame, head).from(first, 0);
      count < frame.kernels.lanes
          ? convert(frame.kernels, source, keys, count, layout_.depth)
          : convert(frame.kernels, source.transposed(), keys.transposed(), layout_.depth, count);
    }
  }

  ir::PageLayout layout_;
  /// A matrix for each head.
  Matrices keys_;
  Matrices values_;
  Matrices slots_;
  Matrices cache_;
};

}  // namespace

void lower_write_cache(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<WriteCacheStep>(lowering, task, task.headline()), task);
}

}  // namespace lowbeam::cpu
