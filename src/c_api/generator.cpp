#include "generate/generator.h"

#include <lowbeam.h>

#include <algorithm>
#include <atomic>

#include "c_api/errors.h"
#include "c_api/options.h"

struct lowbeam_generator {  // NOLINT(readability-identifier-naming)
  lowbeam::generate::Generator generator;
  std::atomic<uint32_t> interruptions = 0;

  std::function<bool()> interruption() {
    return [this, before = interruptions.load()] { return interruptions != before; };
  }
};

namespace lowbeam::c_api {
namespace {

using generate::FinishReason;

std::vector<generate::TokenId> tokens_from(const int64_t* tokens, size_t count) {
  if (count > 0) required(tokens, "tokens");
  return {tokens, tokens + count};
}

lowbeam_finish_reason reason_for(FinishReason finish) {
  if (finish == FinishReason::kNone) return LOWBEAM_NOT_FINISHED;
  return finish == FinishReason::kStop ? LOWBEAM_FINISHED_AT_STOP_TOKEN : LOWBEAM_FINISHED_AT_LENGTH;
}

/// Returns whether the callback wants more.
bool pass_on(const generate::Progress& progress, lowbeam_token_callback callback, void* context) {
  return std::ranges::all_of(progress.tokens, [&](const generate::Token& token) {
    std::vector<lowbeam_scored_token> likeliest;
    likeliest.reserve(token.likeliest.size());
    for (const auto& [id, logprob] : token.likeliest) likeliest.push_back({id, logprob});
    const FinishReason finish = &token == &progress.tokens.back() ? progress.finish : FinishReason::kNone;
    const lowbeam_token plain{token.id, token.logprob, reason_for(finish), likeliest.data(), likeliest.size()};
    return callback(context, &plain) == 0;
  });
}

}  // namespace
}  // namespace lowbeam::c_api

using namespace lowbeam;         // NOLINT(google-build-using-namespace)
using namespace lowbeam::c_api;  // NOLINT(google-build-using-namespace)

lowbeam_status lowbeam_load_generator(const char* path, const lowbeam_options* options, lowbeam_generator** generator) {
  return guarded([&] {
    *required(generator, "generator") = nullptr;
    const CompileOptions chosen = compile_options(options);
    const Model model = Model::load_for_engine(required(path, "path"), GivenWeights::from(chosen), chosen);
    *generator = new lowbeam_generator{{model, chosen}};  // NOLINT(bugprone-unhandled-exception-at-new)
  });
}

void lowbeam_free_generator(lowbeam_generator* generator) { delete generator; }

int64_t lowbeam_context_length(const lowbeam_generator* generator) {
  return generator == nullptr ? 0 : generator->generator.description().context_length;
}

int64_t lowbeam_vocabulary_size(const lowbeam_generator* generator) {
  return generator == nullptr ? 0 : generator->generator.vocabulary_size();
}

lowbeam_status lowbeam_generate(lowbeam_generator* generator, const int64_t* tokens, size_t count,
                                const char* const* settings, lowbeam_token_callback callback, void* context) {
  return guarded([&] {
    const std::function<bool()> should_stop = required(generator, "generator")->interruption();
    required(callback, "callback");
    generate::Settings chosen;
    for (const auto& [name, value] : split_settings(settings)) chosen[name] = value;
    const std::unique_ptr<generate::Request> request = generator->generator.submit(tokens_from(tokens, count), chosen);
    for (bool goes_on = true; goes_on;) {
      if (should_stop()) throw Interrupted();
      const generate::Progress progress = request->next(should_stop);
      goes_on = pass_on(progress, callback, context) && progress.finish == generate::FinishReason::kNone;
    }
  });
}

lowbeam_status lowbeam_score(lowbeam_generator* generator, const int64_t* tokens, size_t count, float* logprobs) {
  return guarded([&] {
    const std::function<bool()> should_stop = required(generator, "generator")->interruption();
    if (count > 1) required(logprobs, "logprobs");
    std::ranges::copy(generator->generator.score(tokens_from(tokens, count), should_stop), logprobs);
  });
}

void lowbeam_interrupt_generator(lowbeam_generator* generator) {
  if (generator != nullptr) ++generator->interruptions;
}
