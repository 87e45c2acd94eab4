#include "generate/generator.h"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <random>
#include <tuple>

#include "backends/cpu/threads/interruption.h"
#include "backends/cpu/threads/memory_guard.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"
#include "model/gpu.h"

namespace lowbeam::generate {
namespace {

/// Reading a tokenizer and compiling leave tens of megabytes of small blocks free, which the allocator would keep.
void release_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

/// On the CPU, more would only take address space. On a GPU every page takes memory from the start, so there are fewer.
int64_t most_useful_pages(int64_t context_length, bool is_on_gpu) {
  constexpr int64_t kLargestContext = int64_t{1} << 40;
  constexpr int64_t kPagesOnGpu = (1 << 17) / kPageTokens;
  const int64_t of_context = ceil_quotient(std::min(context_length, kLargestContext), kPageTokens);
  return is_on_gpu ? std::max(of_context, std::min(64 * of_context, kPagesOnGpu)) : 256 * of_context;
}

Compilation compile_for_steps(const Model& decoder, const CompileOptions& options) {
  Compilation compiled =
      compile(decoder, Generator::options_for_engine(options), target_named(options.gpu() ? "cuda" : "cpu"));
  const ir::Value attention = *std::ranges::find_if(compiled.model.graph.nodes, &ir::Value::is<ir::CausalAttention>);
  if (attention.dtype() == DType::kF64) fail("a generator cannot compute in float64; use precision='float32'");
  compiled.cache_dtype = dtype_named(options.cache_dtype).value_or(attention.dtype());
  release_free_memory();
  return compiled;
}

}  // namespace

Batcher& Request::batcher() const {
  if (batcher_.is_inherited()) fail("this request began before the process forked; make it again");
  return batcher_;
}

void Request::wait_for_any(std::span<Request* const> requests, const std::function<bool()>& should_stop) {
  std::vector<Batcher::Entry*> entries(requests.size());
  std::ranges::transform(requests, entries.begin(), [](const Request* request) { return request->entry_.get(); });
  if (!requests.empty()) requests[0]->batcher().wait_for_any(entries, should_stop);
}

Progress Request::take() { return batcher().take(*entry_); }

Progress Request::next(const std::function<bool()>& should_stop) {
  batcher().wait_for_any(std::array{entry_.get()}, should_stop);
  return take();
}

void Request::cancel() {
  if (!batcher_.is_inherited()) batcher_.cancel(*entry_);
}

CompileOptions Generator::options_for_engine(CompileOptions options) {
  options.cache_limit.reset();
  options.cache_dtype.clear();
  options.no_prefix_reuse = false;
  choose_target(options, kAnyEngine);
  return options;
}

Generator::Generator(const Model& decoder, const CompileOptions& options)
    : description_(DecoderDescription::of(decoder)),
      engine_(compile_for_steps(decoder, options)),
      reuses_prefixes_(!options.no_prefix_reuse),
      has_cache_limit_(options.cache_limit.has_value()) {
  const std::optional<int> gpu = engine_.gpu();
  const int64_t memory = gpu ? free_memory_of_gpu(*gpu) : cpu::usable_memory();
  const int64_t limit = options.cache_limit.value_or(memory / (gpu ? 2 : 4));
  if (limit < page_bytes()) {
    fail("cache_limit is {}, but one page of {} tokens takes {}", in_byte_units(limit), kPageTokens,
         in_byte_units(page_bytes()));
  }
  if (limit > memory) {
    fail("cache_limit is {}, but this process may use {} of {}memory", in_byte_units(limit), in_byte_units(memory),
         gpu ? "the GPU's " : "");
  }
  pages_ = limit / page_bytes();
  if (!has_cache_limit_) pages_ = std::min(pages_, most_useful_pages(description_.context_length, gpu.has_value()));
  batcher_ = make_batcher().release();
  release_free_memory();
}

Generator::~Generator() {
  if (!batcher_.load()->is_inherited()) delete batcher_;
}

int64_t Generator::page_bytes() const {
  const ir::Type& cache = engine_.signature().inputs().back().type;
  return cache.shape[1].constant_term() * size_of(cache.dtype);
}

// Memory that has been set aside for the cache may all go to prefixes. Otherwise only a little is kept for them.
std::unique_ptr<Batcher> Generator::make_batcher() {
  constexpr int64_t kIdlePages = 2048 / kPageTokens;
  return std::make_unique<Batcher>(engine_, PagedCache(pages_, has_cache_limit_ || engine_.gpu() ? pages_ : kIdlePages),
                                   reuses_prefixes_);
}

Batcher& Generator::batcher() {
  if (Batcher* present = batcher_; present->is_inherited()) {
    std::unique_ptr<Batcher> fresh = make_batcher();
    if (batcher_.compare_exchange_strong(present, fresh.get())) std::ignore = fresh.release();
  }
  return *batcher_;
}

/// `further` more tokens must fit in the context.
void Generator::check_tokens(std::span<const TokenId> tokens, int64_t further) const {
  if (tokens.empty()) fail("the prompt has no tokens; give at least one");
  if (std::ssize(tokens) + further > description_.context_length) {
    fail("the prompt has {} tokens, but the model's context holds {}{}; shorten it", tokens.size(),
         description_.context_length, further > 0 ? ", the answer included" : "");
  }
  const auto bad = std::ranges::find_if(tokens, [&](TokenId token) { return token < 0 || token >= vocabulary_size(); });
  if (bad == tokens.end()) return;
  fail("token {} of the prompt is {}, but the model's ids run from 0 to {}", bad - tokens.begin(), *bad,
       vocabulary_size() - 1);
}

void Generator::check_room(int64_t tokens) const {
  if (tokens <= pages_ * kPageTokens) return;
  fail("the request needs room for {} tokens, but the cache holds {}; raise cache_limit to {}, or ask for fewer",
       tokens, pages_ * kPageTokens, in_byte_units(checked_mul(ceil_quotient(tokens, kPageTokens), page_bytes())));
}

std::unique_ptr<Request> Generator::submit(std::vector<TokenId> prompt, const Settings& settings) {
  const GenerationOptions options = GenerationOptions::parse(settings, description_.defaults);
  if (prompt.empty() && options.bos_token_id) prompt = {*options.bos_token_id};
  check_tokens(prompt, 1);
  const int64_t length = std::ssize(prompt);
  const int64_t context = description_.context_length;
  const auto total = [&](std::optional<int64_t> more, std::optional<int64_t> all) {
    return more ? length + std::min(*more, context - length) : all ? std::optional(std::min(*all, context)) : all;
  };
  const std::optional<int64_t> wanted = total(options.max_new_tokens, options.max_length);
  if (!options.max_new_tokens && wanted && *wanted <= length) {
    fail("the prompt has {} tokens, but max_length is {}; give max_new_tokens", length, *wanted);
  }
  // Only a length that this request asks for is promised. A default gives way to the size of the cache.
  const bool is_promised = wanted && (settings.contains("max_new_tokens") || settings.contains("max_length"));
  check_room(is_promised ? *wanted : length + 1);

  Sequence sequence{.tokens = std::move(prompt),
                    .options = options,
                    .min_length = total(options.min_new_tokens, options.min_length).value_or(0),
                    .max_length = std::min(wanted.value_or(context), pages_ * kPageTokens)};
  if (options.do_sample) sequence.random.seed(options.seed ? *options.seed : std::random_device()());
  if (sequence.max_length == length) sequence.finish = FinishReason::kLength;
  return std::make_unique<Request>(batcher(), std::move(sequence));
}

std::vector<float> Generator::score(std::vector<TokenId> tokens, const std::function<bool()>& should_stop) {
  check_tokens(tokens, 0);
  check_room(std::ssize(tokens));
  const size_t count = tokens.size() - 1;
  std::vector<float> logprobs;
  if (count == 0) return logprobs;
  Request request(batcher(), {.tokens = std::move(tokens), .options = {}, .is_scored = true});
  cpu::Interruption interruption(should_stop);
  while (logprobs.size() < count) {
    interruption.check();
    for (const Token& token : request.next(should_stop).tokens) logprobs.push_back(token.logprob);
  }
  return logprobs;
}

Usage Generator::usage() {
  Usage usage = batcher().usage();
  for (int64_t* pages : {&usage.cache_limit, &usage.cache_size, &usage.cache_in_use}) *pages *= page_bytes();
  return usage;
}

}  // namespace lowbeam::generate
