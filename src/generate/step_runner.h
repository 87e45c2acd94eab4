#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "generate/sequence.h"

namespace lowbeam::generate {

/// Runs chunks through an engine from `passes::with_paged_cache`, and advances their sequences.
class StepRunner {
 public:
  /// Allocates the cache. On the CPU, a page takes memory only once it has been used.
  StepRunner(Engine& engine, int64_t pages);

  /// An error is left in the sequence that caused it. After `Interrupted`, the same step can be run again.
  void run(std::span<const Chunk> chunks, const std::function<bool()>& should_stop);

 private:
  Tensor compute_logits(std::span<const Chunk> chunks, const std::function<bool()>& should_stop);
  void advance(const Chunk& chunk, std::span<const float> logits);
  void extend(Sequence& sequence, std::span<const float> logits);

  Engine& engine_;
  Tensor cache_;
  /// Pinned memory, into which a GPU copies several times as fast.
  Bytes logits_;
  size_t vocabulary_;
  Sampler sampler_;
  /// The inputs of a step, which keep their capacity.
  std::vector<int64_t> tokens_, positions_, sequences_, tables_, rows_;
  std::vector<TokenId> draft_;
};

}  // namespace lowbeam::generate
