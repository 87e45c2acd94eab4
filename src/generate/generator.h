#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "generate/batcher.h"
#include "generate/decoder.h"

namespace lowbeam::generate {

/// A prompt that is being continued. Destroying it cancels it. Its generator must outlive it.
class Request {
 public:
  Request(Batcher& batcher, Sequence sequence) : batcher_(batcher), entry_(batcher.add(std::move(sequence))) {}
  ~Request() { cancel(); }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  /// Computes, or waits while another thread does, until one of these requests of one generator has tokens or is over.
  /// `should_stop` is as for a call of an engine.
  static void wait_for_any(std::span<Request* const> requests, const std::function<bool()>& should_stop = {});

  /// What it has given since it was last asked, which may be nothing. Throws if it has failed.
  Progress take();
  /// The same, but it waits until there is something.
  Progress next(const std::function<bool()>& should_stop = {});
  /// Frees its pages, at once or when the present step ends.
  void cancel();

 private:
  Batcher& batcher() const;

  Batcher& batcher_;
  std::shared_ptr<Batcher::Entry> entry_;
};

/// A decoder on an engine, with a paged cache. Any number of threads may use it at once. Their requests share steps,
/// and each gets what it would get alone: on the CPU to the bit, and on a GPU up to rounding.
class Generator {
 public:
  /// The model comes from `as_decoder`, or from a file that `save` wrote.
  Generator(const Model& decoder, const CompileOptions& options);
  ~Generator();
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  /// The options without a generator's own. Throws if one of them does not suit a generator.
  static CompileOptions options_for_engine(CompileOptions options);

  /// Throws at once if the request can never be served. The model's own defaults fill in for missing settings.
  std::unique_ptr<Request> submit(std::vector<TokenId> prompt, const Settings& settings);
  /// The log-probability of each token after the first.
  std::vector<float> score(std::vector<TokenId> tokens, const std::function<bool()>& should_stop = {});

  const DecoderDescription& description() const { return description_; }
  int64_t vocabulary_size() const { return engine_.output_types()[0].shape[1].constant_term(); }
  Usage usage();
  const Engine& engine() const { return engine_; }

 private:
  int64_t page_bytes() const;
  std::unique_ptr<Batcher> make_batcher();
  /// A forked child gets a new one, with an empty cache.
  Batcher& batcher();
  void check_tokens(std::span<const TokenId> tokens, int64_t further) const;
  void check_room(int64_t tokens) const;

  DecoderDescription description_;
  Engine engine_;
  bool reuses_prefixes_;
  bool has_cache_limit_;
  int64_t pages_ = 0;
  std::atomic<Batcher*> batcher_ = nullptr;
};

}  // namespace lowbeam::generate
