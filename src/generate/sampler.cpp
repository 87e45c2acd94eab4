#include "generate/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace lowbeam::generate {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

/// A total order, so that the result of a sort does not depend on the library.
constexpr auto is_likelier = [](const auto& a, const auto& b) {  // NOLINT(readability-identifier-naming)
  return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
};

}  // namespace

float Sampler::reduced(ReduceKind kind, std::span<const float> numbers) const {
  float result = 0;
  kernels_.reduce[DType::kF32][kind]({&result, {numbers.data()}, std::ssize(numbers)});
  return result;
}

// The vector kernel finds the block with the maximum, so that only this one is searched number by number.
TokenId Sampler::argmax(std::span<const float> scores) const {
  constexpr size_t kBlock = 1024;
  float best = kBanned;
  size_t start = 0;
  for (size_t first = 0; first < scores.size(); first += kBlock) {
    const float max = reduced(ReduceKind::kMax, scores.subspan(first, std::min(kBlock, scores.size() - first)));
    if (std::isnan(max) || max == -kBanned) {
      fail("the model's logits are not finite; if its precision or its cache is float16, use bfloat16 or float32");
    }
    if (max > best) best = max, start = first;
  }
  if (best == kBanned) fail("no token is left to choose, as the model and the options rule out all of them");
  return std::ranges::find(scores.subspan(start), best) - scores.begin();
}

std::span<const float> Sampler::weights_of(std::span<const float> scores, float max, float temperature) {
  exponents_.resize(scores.size());
  weights_.resize(scores.size());
  const std::array links = {cpu::Link{BinaryKind::kSub, {&max, DType::kF32, 0, 0}},
                            cpu::Link{BinaryKind::kDiv, {&temperature, DType::kF32, 0, 0}}};
  kernels_.chain({const_cast<float*>(scores.data())}, links, {exponents_.data()}, 1, std::ssize(scores));
  kernels_.unary[DType::kF32][UnaryKind::kExp]({weights_.data(), {exponents_.data()}, std::ssize(scores)});
  return weights_;
}

float Sampler::log_sum_exp(std::span<const float> logits) {
  const float max = logits[argmax(logits)];
  return max + std::log(reduced(ReduceKind::kSum, weights_of(logits, max, 1)));
}

std::span<const float> Sampler::processed(std::span<const float> logits, const GenerationOptions& options,
                                          std::span<const TokenId> history, bool may_stop) {
  const auto penalty = static_cast<float>(options.repetition_penalty.value_or(1));
  if (penalty == 1 && may_stop && options.suppress_tokens.empty()) return logits;
  scores_.assign(logits.begin(), logits.end());
  for (const TokenId token : history.first(penalty == 1 ? 0 : history.size())) {
    scores_[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
  const auto ban = [&](TokenId token) {
    if (token < std::ssize(scores_)) scores_[token] = kBanned;
  };
  std::ranges::for_each(options.suppress_tokens, ban);
  if (!may_stop) std::ranges::for_each(options.eos_token_id, ban);
  return scores_;
}

void Sampler::find_largest(std::span<const float> scores, int64_t count) {
  candidates_.clear();
  for (TokenId id = 0; id < std::ssize(scores) && count > 0; ++id) {
    if (id >= count) {
      if (scores[id] <= candidates_.front().weight) continue;
      std::ranges::pop_heap(candidates_, is_likelier);
      candidates_.pop_back();
    }
    candidates_.push_back({scores[id], id});
    std::ranges::push_heap(candidates_, is_likelier);
  }
  std::ranges::sort_heap(candidates_, is_likelier);
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  return total;
}

void Sampler::keep_nucleus(double top_p) {
  const double total = total_weight();
  // Even all the tokens below this weight would fit in the tail that is cut, so they need not be sorted.
  const double negligible = std::min((1 - top_p) * total / static_cast<double>(candidates_.size()), 1.0);
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < negligible; });
  std::ranges::sort(candidates_, is_likelier);
  size_t kept = 1;
  for (double mass = candidates_[0].weight; kept < candidates_.size() && mass < top_p * total; ++kept) {
    mass += candidates_[kept].weight;
  }
  candidates_.resize(kept);
}

void Sampler::find_candidates(std::span<const float> scores, float max, const GenerationOptions& options) {
  float lowest = std::numeric_limits<float>::lowest();
  if (const int64_t top_k = options.top_k.value_or(0); top_k > 0 && top_k < std::ssize(scores)) {
    find_largest(scores, top_k);
    lowest = std::max(lowest, candidates_.back().weight);  // tokens that tie with the last one stay too
  }
  candidates_.clear();
  kept_.clear();
  for (TokenId id = 0; id < std::ssize(scores); ++id) {
    if (scores[id] >= lowest) candidates_.push_back({0, id}), kept_.push_back(scores[id]);
  }
  const std::span<const float> weights = weights_of(kept_, max, static_cast<float>(options.temperature.value_or(1)));
  for (size_t i = 0; i < weights.size(); ++i) candidates_[i].weight = kept_[i] == max ? 1 : weights[i];
  if (options.top_p.value_or(1) < 1) keep_nucleus(options.top_p.value_or(1));
  const double min_p = options.min_p.value_or(0);
  std::erase_if(candidates_, [&](const Candidate& own) { return own.weight < min_p || own.weight == 0; });
}

Token Sampler::choose(std::span<const float> logits, const GenerationOptions& options, std::span<const TokenId> history,
                      bool may_stop, std::mt19937_64& random) {
  const std::span<const float> scores = processed(logits, options, history, may_stop);
  Token token{{argmax(scores)}};
  if (options.do_sample && options.temperature != 0) {
    find_candidates(scores, scores[token.id], options);
    double left = static_cast<double>(random() >> 11) * 0x1p-53 * total_weight();
    for (auto candidate = candidates_.begin(); left >= 0 && candidate != candidates_.end(); ++candidate) {
      token.id = candidate->id;
      left -= candidate->weight;
    }
  }
  if (options.logprobs) {
    const float shift = log_sum_exp(logits);
    token.logprob = logits[token.id] - shift;
    find_largest(logits, *options.logprobs);
    for (const auto& [logit, id] : candidates_) token.likeliest.push_back({id, logit - shift});
  }
  return token;
}

}  // namespace lowbeam::generate
