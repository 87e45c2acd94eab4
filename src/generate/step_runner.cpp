#include "generate/step_runner.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "model/gpu.h"

namespace lowbeam::generate {
namespace {

Tensor view_of(std::vector<int64_t>& integers, Extents shape = {}) {
  if (shape.empty()) shape = {std::ssize(integers)};
  return {DType::kI64, shape, Bytes(integers.data(), std::ssize(integers) * size_of(DType::kI64))};
}

Tensor allocate_cache(const Engine& engine, int64_t pages) {
  const ir::Type& type = engine.signature().inputs().back().type;
  const Extents shape = {pages, type.shape[1].constant_term()};
  const std::optional<int> gpu = engine.gpu();
  if (!gpu) return Tensor::uninitialized(type.dtype, shape);
  return {type.dtype, shape, allocate_on_gpu(*gpu, element_count(shape) * size_of(type.dtype))};
}

}  // namespace

StepRunner::StepRunner(Engine& engine, int64_t pages)
    : engine_(engine),
      cache_(allocate_cache(engine, pages)),
      vocabulary_(engine.output_types()[0].shape[1].constant_term()) {}

Tensor StepRunner::compute_logits(std::span<const Chunk> chunks, const std::function<bool()>& should_stop) {
  size_t longest = engine_.gpu() ? 8 : 0;  // a block of threads reads that many pages at once
  for (const Chunk& chunk : chunks) longest = std::max(longest, chunk.sequence->table.pages.size());
  longest = std::bit_ceil(longest);  // the engine lays out its memory anew whenever a size changes
  for (std::vector<int64_t>* input : {&tokens_, &positions_, &sequences_, &tables_, &rows_}) input->clear();
  for (const Chunk& chunk : chunks) {
    const Sequence& sequence = *chunk.sequence;
    std::ranges::copy(std::span(sequence.tokens).subspan(sequence.computed, chunk.count), std::back_inserter(tokens_));
    std::ranges::copy(chunk.draft, std::back_inserter(tokens_));
    for (int64_t position = sequence.computed; positions_.size() < tokens_.size(); ++position) {
      positions_.push_back(position);
    }
    sequences_.resize(tokens_.size(), &chunk - chunks.data());
    std::ranges::copy(sequence.table.pages, std::back_inserter(tables_));
    tables_.resize(tables_.size() + longest - sequence.table.pages.size());
    for (int64_t row = std::ssize(tokens_) - chunk.rows(); row < std::ssize(tokens_); ++row) rows_.push_back(row);
  }
  CallOptions options = {.should_stop = should_stop};
  if (const std::optional<int> gpu = engine_.gpu()) {
    const auto bytes = static_cast<int64_t>(std::bit_ceil(rows_.size()) * vocabulary_ * sizeof(float));
    if (bytes > logits_.size()) logits_ = allocate_pinned(*gpu, bytes);
    options.placer = [this](size_t /*output*/, DType dtype, const Extents& shape) {
      return Tensor(dtype, shape, logits_);
    };
  }
  const std::array inputs = {view_of(tokens_),    view_of(positions_),
                             view_of(sequences_), view_of(tables_, {std::ssize(chunks), static_cast<int64_t>(longest)}),
                             view_of(rows_),      cache_};
  return engine_.run(inputs, options)[0];
}

void StepRunner::extend(Sequence& sequence, std::span<const float> logits) {
  const bool may_stop = std::ssize(sequence.tokens) >= sequence.min_length;
  const Token& token = sequence.fresh.emplace_back(
      sampler_.choose(logits, sequence.options, sequence.tokens, may_stop, sequence.random));
  sequence.tokens.push_back(token.id);
  if (std::ssize(sequence.tokens) == sequence.max_length) sequence.finish = FinishReason::kLength;
  if (std::ranges::count(sequence.options.eos_token_id, token.id) != 0) sequence.finish = FinishReason::kStop;
}

void StepRunner::advance(const Chunk& chunk, std::span<const float> logits) {
  Sequence& sequence = *chunk.sequence;
  const auto row = [&](size_t index) { return logits.subspan(index * vocabulary_, vocabulary_); };
  const int64_t first = std::exchange(sequence.computed, sequence.computed + chunk.count);
  if (sequence.is_scored) {
    for (; sequence.scored < sequence.computed; ++sequence.scored) {  // after an eviction, some have been scored before
      const TokenId next = sequence.tokens[sequence.scored + 1];
      const std::span<const float> own = row(sequence.scored - first);
      sequence.fresh.push_back({{next, own[next] - sampler_.log_sum_exp(own)}});
    }
    if (sequence.pending() == 0) sequence.finish = FinishReason::kLength;
  } else if (!logits.empty()) {
    draft_.assign(chunk.draft.begin(), chunk.draft.end());  // it lies in the tokens, which may move as they grow
    extend(sequence, row(0));
    for (size_t i = 0; i < draft_.size() && !sequence.is_over() && sequence.tokens.back() == draft_[i]; ++i) {
      ++sequence.computed;
      extend(sequence, row(i + 1));
    }
  }
}

void StepRunner::run(std::span<const Chunk> chunks, const std::function<bool()>& should_stop) {
  Tensor logits;
  try {
    logits = compute_logits(chunks, should_stop);
  } catch (const Error&) {
    if (chunks.size() == 1) chunks[0].sequence->error = std::current_exception();
    for (size_t i = 0; chunks.size() > 1 && i < chunks.size(); ++i) run(chunks.subspan(i, 1), {});
    return;
  }
  const float* next = logits.data<float>();
  for (const Chunk& chunk : chunks) {
    const std::span own(next, chunk.rows() * vocabulary_);
    next += own.size();
    try {
      advance(chunk, own);
    } catch (const Error&) {
      chunk.sequence->error = std::current_exception();
    }
  }
}

}  // namespace lowbeam::generate
