#include <algorithm>
#include <optional>

#include "cpu/kernels/attention.h"
#include "cpu/lowering.h"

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
    const int64_t share = queries_per_task(queries, heads, frame);
    const int64_t parts = ceil_quotient(queries, share);
    frame.pool.run(heads * parts, [&](int64_t task, int thread) {
      const int64_t first = task % parts * share;
      attend(frame.kernels, head(frame, task / parts), first, std::min(share, queries - first), frame.scratch[thread]);
    });
  }

 private:
  /// Each task packs the keys and values anew, so a head is split only to stay in L2, or to give every thread work.
  static int64_t queries_per_task(int64_t queries, int64_t heads, const Frame& frame) {
    constexpr int64_t kMost = 384;
    constexpr int64_t kLeast = 48;
    constexpr int64_t kTasksPerThread = 2;
    const int64_t wanted = frame.pool.size() == 1 ? 1 : ceil_quotient(kTasksPerThread * frame.pool.size(), heads);
    const int64_t parts = std::max(ceil_quotient(queries, kMost), std::min(wanted, ceil_quotient(queries, kLeast)));
    return round_up(ceil_quotient(queries, parts), frame.kernels.tile_rows);
  }

  AttentionHead head(const Frame& frame, int64_t index) const {
    return {.query = query_.at(frame, index),
            .key = key_.at(frame, index),
            .value = value_.at(frame, index),
            .mask = mask_ ? std::optional(mask_->at(frame, index)) : std::nullopt,
            .result = result_.at(frame, index),
            .keys = frame[key_.rows.size],
            .depth = frame[key_.columns.size],
            .value_depth = frame[value_.columns.size],
            .scale = static_cast<float>(attention_.scale),
            .causal = attention_.causal,
            .hidden_score = static_cast<float>(attention_.hidden_score),
            .blind_query_gives_zero = attention_.blind_query_gives_zero};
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
