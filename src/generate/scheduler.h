#pragma once

#include <list>
#include <memory>
#include <vector>

#include "generate/sequence.h"

namespace lowbeam::generate {

/// Decides which tokens each step computes. Sequences are served in the order of their arrival. When the cache is full,
/// the youngest gives up its pages, and is computed again later. So the oldest always gets on.
class Scheduler {
 public:
  Scheduler(PagedCache cache, bool reuses_prefixes) : cache_(std::move(cache)), reuses_prefixes_(reuses_prefixes) {}

  /// Its `max_length` must fit in the cache. It must stay where it is until it has been removed.
  void add(Sequence& sequence) { queue_.push_back(&sequence); }
  /// Frees its pages.
  void remove(Sequence& sequence);

  /// The chunks have their pages, and last until the next call. There is one at least, unless there is no sequence.
  std::span<const Chunk> plan_step();
  /// To be called for each chunk once its tokens have been computed.
  void note_progress(Sequence& sequence);

  const PagedCache& cache() const { return cache_; }
  int64_t reused_tokens() const { return reused_tokens_; }

 private:
  using Queue = std::list<Sequence*>;

  bool admit(Sequence& sequence);
  /// Takes pages from younger sequences if it must.
  bool make_room(Queue::iterator place);
  void evict(Sequence& sequence);

  PagedCache cache_;
  bool reuses_prefixes_;
  Queue queue_;
  std::vector<Chunk> chunks_;
  int64_t reused_tokens_ = 0;
};

/// Prompt lookup: up to `limit` tokens that followed the last time that the text ended as it does now.
std::span<const TokenId> guess_continuation(std::span<const TokenId> tokens, int64_t limit);

}  // namespace lowbeam::generate
