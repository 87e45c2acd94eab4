#include <algorithm>
#include <optional>

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/steps/lowering.h"

namespace lowbeam::cpu {
namespace {

class AttentionStep : public Step {
 public:
  AttentionStep(Lowering& lowering, const plan::Task& task, ir::Value node)
      : attention_(*node.as<ir::Attention>()),
        query_(lowering.matrices(task.view_of(node.input(0)))),
        key_(lowering.matrices(task.view_of(node.input(1)))),
        value_(lowering.matrices(task.view_of(node.input(2)))),
        result_(lowering.matrices(task.result)) {
    if (node.inputs().size() > 3) mask_ = lowering.matrices(task.view_of(node.input(3)));
  }

  void run(const Frame& frame) const override {
    const int64_t heads = query_.count(frame);
    const int64_t queries = frame[query_.rows.size];
    if (heads == 0 || queries == 0) return;
    // Each portion packs the keys and values again, so a head is split only to fit in L2 or to give a thread work.
    constexpr int64_t kMaxQueries = 768;
    constexpr int64_t kMinQueries = 64;
    const int64_t parts = ceil_quotient(queries, kMaxQueries);
    const int64_t share = ceil_quotient(queries, parts);
    const int64_t block = query_block(frame.kernels, frame[key_.rows.size]);
    frame.pool.run(heads * parts, ceil_quotient(share, kMinQueries), [&](const Portion& portion, int thread) {
      const int64_t first = portion.task % parts * share;
      const auto [skipped, count] = portion.of(std::min(share, queries - first), block);
      if (count > 0)
        attend(frame.kernels, head(frame, portion.task / parts), first + skipped, count, frame.scratch[thread]);
    });
  }

 private:
  AttentionHead head(const Frame& frame, int64_t index) const {
    return {.query = query_.at(frame, index),
            .key = key_.at(frame, index),
            .value = value_.at(frame, index),
            .mask = mask_ ? std::optional(mask_->at(frame, index)) : std::nullopt,
            .result = result_.at(frame, index),
            .queries = frame[query_.rows.size],
            .keys = frame[key_.rows.size],
            .depth = frame[key_.columns.size],
            .value_depth = frame[value_.columns.size],
            .scale = static_cast<float>(attention_.scale),
            .causal = attention_.causal,
            .hidden_score = static_cast<float>(attention_.hidden_score),
            .masked_row_gives_zero = attention_.masked_row_gives_zero,
            .hidden_below = static_cast<float>(ir::Attention::kHiddenBelow)};
  }

  ir::Attention attention_;
  Matrices query_;
  Matrices key_;
  Matrices value_;
  Matrices result_;
  std::optional<Matrices> mask_;
};

}  // namespace

void lower_attention(Lowering& lowering, const plan::Task& task) {
  const ir::Value node = task.headline();
  const ir::Value key = node.input(1);
  const sym::Expr flops =
      2 * sym::product(ir::leading(node.shape(), 1)) * key.size(-2) * (key.size(-1) + node.size(-1));
  lowering.add(std::make_unique<AttentionStep>(lowering, task, node), task, flops);
}

}  // namespace lowbeam::cpu
