#pragma once

#include <exception>
#include <random>
#include <span>
#include <vector>

#include "generate/paged_cache.h"
#include "generate/sampler.h"

namespace lowbeam::generate {

enum class FinishReason : uint8_t { kNone, kStop, kLength, kCancelled };

/// One request's tokens, and how far it has come. Only the thread that runs the present step may touch it.
struct Sequence {
  /// The prompt, and then the generated tokens.
  std::vector<TokenId> tokens;
  GenerationOptions options;
  /// The lengths from which a stop token may be chosen, and at which it ends anyway.
  int64_t min_length = 0;
  int64_t max_length = 0;
  /// It generates nothing, but wants the log-probability of each of its tokens after the first.
  bool is_scored = false;
  std::mt19937_64 random{};  // NOLINT(cert-msc*)

  PageTable table{};
  /// How many of the tokens have their keys and values in the cache.
  int64_t computed = 0;

  /// What it has given since that was last collected.
  std::vector<Token> fresh{};
  int64_t scored = 0;
  FinishReason finish = FinishReason::kNone;
  std::exception_ptr error{};

  /// How many tokens must be computed before the next can be chosen.
  int64_t pending() const { return std::ssize(tokens) - computed - (is_scored ? 1 : 0); }
  bool is_over() const { return finish != FinishReason::kNone || error; }
};

/// A sequence's part in one step.
struct Chunk {
  Sequence* sequence;
  /// How many of its pending tokens are computed.
  int64_t count;
  /// Guesses of the tokens that come next. They are computed too, and kept as far as they prove right.
  std::span<const TokenId> draft{};

  /// How many of its last tokens need logits.
  int64_t rows() const {
    return sequence->is_scored ? count : count == sequence->pending() ? 1 + std::ssize(draft) : 0;
  }
};

}  // namespace lowbeam::generate
