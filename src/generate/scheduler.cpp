#include "generate/scheduler.h"

#include <algorithm>

#include "base/checked.h"

namespace lowbeam::generate {
namespace {

/// The most tokens of prompts in one step. Longer steps are no more efficient.
constexpr int64_t kPromptTokens = 512;
/// The same while any sequence is decoding, which has to wait for the step.
constexpr int64_t kPromptTokensBesideDecoding = 128;
/// The most rows of logits, each of which is as long as the vocabulary.
constexpr int64_t kMaxRows = 64;
/// With more sequences a step is bound by arithmetic, so a wrong guess costs as much as a right one gains.
constexpr int64_t kMaxSequencesForGuessing = 4;

bool is_decoding(const Sequence* sequence) { return sequence->computed > 0 && sequence->pending() == 1; }

}  // namespace

std::span<const TokenId> guess_continuation(std::span<const TokenId> tokens, int64_t limit) {
  constexpr int64_t kShortestMatch = 2;
  constexpr int64_t kLongestMatch = 8;
  const int64_t size = std::ssize(tokens);
  int64_t longest = kShortestMatch - 1;
  int64_t next = size;
  for (int64_t end = size - 1; end > longest && longest < kLongestMatch && limit > 0; --end) {
    int64_t length = 0;
    while (length < std::min(end, kLongestMatch) && tokens[end - 1 - length] == tokens[size - 1 - length]) ++length;
    if (length > longest) longest = length, next = end;
  }
  // A short match is often chance, so it earns a short guess.
  return tokens.subspan(next, std::min({limit, size - next, longest == kLongestMatch ? limit : longest}));
}

void Scheduler::evict(Sequence& sequence) {
  cache_.release(sequence.table);
  sequence.computed = 0;
}

void Scheduler::remove(Sequence& sequence) {
  evict(sequence);
  queue_.erase(std::ranges::find(queue_, &sequence));
}

// A page is left for each sequence that is running, or the newcomer would soon be evicted again.
bool Scheduler::admit(Sequence& sequence) {
  if (reuses_prefixes_ && !sequence.is_scored) {  // the last token is computed in any case, for its logits
    sequence.computed =
        cache_.reuse_prefix(sequence.table, std::span(sequence.tokens).first(sequence.tokens.size() - 1));
  }
  const int64_t missing = ceil_quotient(std::ssize(sequence.tokens), kPageTokens) - std::ssize(sequence.table.pages);
  if (missing + std::ssize(chunks_) > cache_.available()) {
    evict(sequence);
    return false;
  }
  reused_tokens_ += sequence.computed;
  return true;
}

bool Scheduler::make_room(Queue::iterator place) {
  Sequence& sequence = **place;
  for (auto youngest = std::prev(queue_.end()); !cache_.reserve(sequence.table, std::ssize(sequence.tokens));
       --youngest) {
    if (youngest == place) return false;
    evict(**youngest);
  }
  return true;
}

std::span<const Chunk> Scheduler::plan_step() {
  chunks_.clear();
  int64_t prompt_tokens = std::ranges::any_of(queue_, is_decoding) ? kPromptTokensBesideDecoding : kPromptTokens;
  int64_t rows = kMaxRows;
  for (auto place = queue_.begin(); place != queue_.end() && rows > 0; ++place) {
    Sequence& sequence = **place;
    if (!is_decoding(&sequence) && prompt_tokens == 0) continue;
    if ((sequence.table.pages.empty() && !admit(sequence)) || !make_room(place)) break;
    Chunk& chunk = chunks_.emplace_back(Chunk{&sequence, 1});
    if (!is_decoding(&sequence)) {
      chunk.count = std::min({sequence.pending(), prompt_tokens, sequence.is_scored ? (rows + 1) / 2 : prompt_tokens});
      prompt_tokens -= chunk.count;
    } else if (!sequence.is_scored && std::ssize(queue_) <= kMaxSequencesForGuessing) {
      const int64_t length = std::ssize(sequence.tokens);
      const int64_t limit = std::min({sequence.options.prompt_lookup_num_tokens.value_or(0),
                                      sequence.max_length - length - 1, rows - kMaxSequencesForGuessing});
      chunk.draft = guess_continuation(sequence.tokens, std::max<int64_t>(limit, 0));
      if (!cache_.reserve(sequence.table, length + std::ssize(chunk.draft))) chunk.draft = {};
    }
    rows -= chunk.rows();
  }
  return chunks_;
}

void Scheduler::note_progress(Sequence& sequence) {
  if (reuses_prefixes_) cache_.share(sequence.table, std::span(sequence.tokens).first(sequence.computed));
}

}  // namespace lowbeam::generate
