#include "generate/generator.h"

#include <malloc.h>

#include <thread>

#include "reference/evaluate.h"
#include "support/decoders.h"
#include "support/graphs.h"

namespace lowbeam::testing {
namespace {

using generate::FinishReason;
using generate::Generator;
using generate::Settings;
using Tokens = std::vector<generate::TokenId>;

/// Of `tiny_decoder`: 2 layers, 2 heads, and keys and values of depth 8.
constexpr int64_t kPageBytes = generate::kPageTokens * 2 * 2 * 16 * int64_t{sizeof(float)};

Model decoder(int64_t context_length = 256) { return generate::as_decoder(tiny_decoder(), {context_length, {}}); }

Tokens random_tokens(Random& random, size_t count) {
  Tokens tokens(count);
  for (generate::TokenId& token : tokens) token = static_cast<generate::TokenId>(random() % kTinyVocabulary);
  return tokens;
}

/// Each token with the bits of its log-probability. It stops reading after `limit` of them.
using Answer = std::vector<std::pair<generate::TokenId, float>>;

Answer answer_of(generate::Request& request, size_t limit = SIZE_MAX) {
  Answer answer;
  for (FinishReason finish = FinishReason::kNone; finish == FinishReason::kNone && answer.size() < limit;) {
    const generate::Progress progress = request.next();
    for (const generate::Token& token : progress.tokens) answer.emplace_back(token.id, token.logprob);
    finish = progress.finish;
  }
  answer.resize(std::min(answer.size(), limit));
  return answer;
}

Settings new_tokens(uint64_t count) { return {{"max_new_tokens", std::to_string(count)}, {"logprobs", "0"}}; }

TEST(Generator, TakesTheLikeliestTokenOfTheReferenceEvaluator) {
  Random random(0);
  const Model model = decoder();
  Generator generator(model, {});
  Tokens tokens = random_tokens(random, 40);
  for (const auto& [token, logprob] : answer_of(*generator.submit(tokens, new_tokens(30)))) tokens.push_back(token);
  std::vector<double> positions(70);
  std::iota(positions.begin(), positions.end(), 0);
  const std::vector inputs = {tensor_of(kI64, {tokens.begin(), tokens.end()}, {70}), tensor_of(kI64, positions, {70})};
  const Tensor logits = reference::evaluate(model.graph, inputs, model.weights)[0];
  for (int64_t i = 40; i < 70; ++i) {
    const std::vector<double> row = values_of(logits.sliced(0, i - 1, 1));
    EXPECT_NEAR(row[tokens[i]], std::ranges::max(row), 1e-4);
  }
}

TEST(Generator, AThousandRequestsFromEightThreadsEachGetWhatTheyWouldAlone) {
  struct Job {
    Tokens prompt;
    Settings settings;
    size_t cancel_after;
    Answer expected;
  };
  Random random(1);
  Generator alone(decoder(), {.threads = 1, .no_prefix_reuse = true});
  const Tokens common = random_tokens(random, 100);
  std::vector<Job> jobs(1000);
  for (Job& job : jobs) {
    job.prompt.assign(common.begin(), common.begin() + static_cast<int>(random() % 2 * (random() % 100)));
    std::ranges::copy(random_tokens(random, 1 + random() % 70), std::back_inserter(job.prompt));
    job.settings = new_tokens(1 + random() % 60);
    if (random() % 2 == 0) job.settings.insert({{"do_sample", "true"}, {"seed", std::to_string(random() % 99)}});
    if (random() % 4 == 0) job.settings.insert({{"eos_token_id", "[3, 4]"}, {"repetition_penalty", "1.3"}});
    job.cancel_after = random() % 4 == 0 ? random() % 10 : SIZE_MAX;
    job.expected = answer_of(*alone.submit(job.prompt, job.settings), job.cancel_after);
    if (random() % 2 == 0) job.settings["prompt_lookup_num_tokens"] = "6";
  }

  Generator shared(decoder(), {.threads = 2, .cache_limit = 12 * kPageBytes});
  const auto serve = [&](std::span<const Job> some) {
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (size_t thread = 0; thread < 8; ++thread) {
      threads.emplace_back([&, thread, some] {
        for (size_t i = thread; i < some.size(); i += 8) {
          EXPECT_EQ(answer_of(*shared.submit(some[i].prompt, some[i].settings), some[i].cancel_after),
                    some[i].expected);
        }
      });
    }
  };
  const auto heap = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  serve(std::span(jobs).first(500));
  const size_t warm = heap();
  serve(std::span(jobs).subspan(500));
  EXPECT_LE(heap(), warm + 300'000);  // the arena may still meet a larger step, but 500 requests would leak more
  const generate::Usage usage = shared.usage();
  EXPECT_EQ(usage.cache_in_use, 0);
  EXPECT_EQ(usage.unfinished_requests, 0);
  EXPECT_EQ(usage.cache_size, 12 * kPageBytes);
  EXPECT_GT(usage.reused_tokens, 0);
}

TEST(Generator, RequestsThatOutgrowTheCacheWaitAndGoOn) {
  Random random(2);
  Generator alone(decoder(), {});
  Generator small(decoder(), {.cache_limit = 6 * kPageBytes});
  std::vector<Tokens> prompts;
  std::vector<std::unique_ptr<generate::Request>> requests;
  requests.reserve(4);
  for (int i = 0; i < 4; ++i)
    requests.push_back(small.submit(prompts.emplace_back(random_tokens(random, 9)), new_tokens(150)));
  EXPECT_EQ(small.score(prompts[0]), alone.score(prompts[0]));
  for (int i = 0; i < 4; ++i) EXPECT_EQ(answer_of(*requests[i]), answer_of(*alone.submit(prompts[i], new_tokens(150))));
  EXPECT_EQ(
      error_from([&] { small.submit(prompts[0], new_tokens(184)); }),
      "the request needs room for 193 tokens, but the cache holds 192; raise cache_limit to 57.3 kB, or ask for fewer");
}

TEST(Generator, TheCacheGrowsWithUseAndACancelledRequestFreesItsPages) {
  Random random(3);
  Generator generator(decoder(), {});
  const Tokens prompt = random_tokens(random, 70);
  const std::unique_ptr<generate::Request> request = generator.submit(prompt, {});
  request->next();
  EXPECT_EQ(generator.usage().cache_in_use, 3 * kPageBytes);
  request->cancel();
  EXPECT_EQ(request->next().finish, FinishReason::kCancelled);
  EXPECT_EQ(generator.usage().cache_in_use, 0);

  generator.submit(prompt, {})->next();
  EXPECT_EQ(generator.usage().reused_tokens, 64);
  EXPECT_EQ(generator.usage().cache_size, 3 * kPageBytes);
  for (int i = 0; i < 100; ++i) generator.submit(random_tokens(random, 200), {})->next();
  EXPECT_LT(generator.usage().cache_size, 80 * kPageBytes);
}

TEST(Generator, ALongPromptDoesNotHoldUpAStream) {
  Random random(4);
  Generator generator(decoder(), {});
  const std::unique_ptr<generate::Request> stream = generator.submit({1, 2}, {});
  stream->next();
  generator.submit(random_tokens(random, 250), {})->next();
  EXPECT_EQ(stream->take().tokens.size(), 2);
}

TEST(Generator, OneRequestsErrorSparesTheOthers) {
  Random random(5);
  Generator generator(decoder(/*context_length=*/300), {});
  const Answer expected = answer_of(*generator.submit({1, 2}, new_tokens(20)));
  const std::unique_ptr<generate::Request> doomed = generator.submit(random_tokens(random, 250), {});
  EXPECT_EQ(answer_of(*generator.submit({1, 2}, new_tokens(20))), expected);
  EXPECT_NE(error_from([&] { answer_of(*doomed); }).find("index 256 is out of range"), std::string::npos);
  EXPECT_EQ(generator.usage().cache_in_use, 0);
}

TEST(PromptLookup, GuessesWhatFollowedTheLongestMatch) {
  const auto guess = [](const Tokens& tokens, int64_t limit) {
    const std::span<const generate::TokenId> found = generate::guess_continuation(tokens, limit);
    return Tokens(found.begin(), found.end());
  };
  EXPECT_EQ(guess({1, 2, 3, 4, 5, 6, 7, 2, 3, 8, 1, 2, 3}, 5), (Tokens{4, 5, 6}));
  EXPECT_EQ(guess({1, 2, 3, 4, 1, 2}, 1), Tokens{3});
  EXPECT_EQ(guess({1, 2, 3, 2}, 5), Tokens{});
}

}  // namespace
}  // namespace lowbeam::testing
