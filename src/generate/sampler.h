// From a row of logits to a token, as transformers' logits processors define it.
#pragma once

#include <random>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "generate/generation_options.h"

namespace lowbeam::generate {

struct ScoredToken {
  TokenId id = 0;
  /// Under the model's own distribution, before any penalty, temperature or cut.
  float logprob = 0;
};

struct Token : ScoredToken {
  /// The likeliest tokens, likeliest first. These and `logprob` are set only if `logprobs` asks for them.
  std::vector<ScoredToken> likeliest{};
};

/// It has working memory, so it serves one thread at a time.
class Sampler {
 public:
  /// `history` is the prompt and the tokens since. Throws if the logits hold a NaN, or leave no token to choose.
  Token choose(std::span<const float> logits, const GenerationOptions& options, std::span<const TokenId> history,
               bool may_stop, std::mt19937_64& random);

  /// What to subtract from the logits to get log-probabilities.
  float log_sum_exp(std::span<const float> logits);

 private:
  struct Candidate {
    float weight;
    TokenId id;
  };

  float reduced(ReduceKind kind, std::span<const float> numbers) const;
  TokenId argmax(std::span<const float> scores) const;
  /// exp((score - max) / temperature) for each. It lasts until the next call.
  std::span<const float> weights_of(std::span<const float> scores, float max, float temperature);
  std::span<const float> processed(std::span<const float> logits, const GenerationOptions& options,
                                   std::span<const TokenId> history, bool may_stop);
  /// Sets the candidates to the `count` largest scores, largest first.
  void find_largest(std::span<const float> scores, int64_t count);
  /// Sets the candidates to the tokens that may be drawn.
  void find_candidates(std::span<const float> scores, float max, const GenerationOptions& options);
  void keep_nucleus(double top_p);
  double total_weight() const;

  cpu::Kernels kernels_ = cpu::Kernels::select();
  std::vector<float> scores_;
  std::vector<float> kept_;
  std::vector<float> exponents_;
  std::vector<float> weights_;
  std::vector<Candidate> candidates_;
};

}  // namespace lowbeam::generate
