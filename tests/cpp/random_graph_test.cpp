#include "support/random_graph.h"

#include <cstdlib>

#include "ir/text.h"
#include "passes/simplify/simplify.h"
#include "support/instruction_sets.h"

namespace lowbeam::testing {
namespace {

/// Calls `check` with the graph of each seed. `make test-full` asks for more of them.
/// One graph in a few thousand has an output of one element that cancels to nearly 0, and fails on rounding alone.
void for_random_graphs(DType floats, int steps, const auto& check) {
  const char* requested = std::getenv("LOWBEAM_RANDOM_GRAPHS");
  for (int seed = 0; seed < (requested == nullptr ? 100 : std::stoi(requested)); ++seed) {
    Random random(seed);
    ASSERT_TRUE(check(random_graph(random, floats, steps), seed)) << "with seed " << seed;
  }
}

void expect_engine_agrees(DType floats, int steps, double tolerance) {
  for_random_graphs(floats, steps, [&](const Graph& graph, int seed) {
    return engine_agrees(graph, {{2, 7}, {1, 1}, {0, 3}, {3, 0}, {4, 9}}, tolerance, 1 + seed % 3);
  });
}

LOWBEAM_ON_EACH_INSTRUCTION_SET(RandomGraphs);

TEST_P(RandomGraphs, Float32AgreesWithTheReference) { expect_engine_agrees(kF32, 12, 1e-4); }

// One different rounding is a whole unit in the last place, so the half-precision graphs are shorter.
TEST_P(RandomGraphs, Float16AgreesWithTheReference) { expect_engine_agrees(kF16, 5, 1e-2); }

TEST_P(RandomGraphs, BFloat16AgreesWithTheReference) { expect_engine_agrees(kBF16, 5, 6e-2); }

TEST(RandomGraph, Float64AgreesWithTheReference) { expect_engine_agrees(kF64, 12, 1e-11); }

// At the smallest limit that works, few weights stay resident and the rest are streamed.
TEST(RandomGraph, AgreesWithTheReferenceUnderTheTightestMemoryLimit) {
  for_random_graphs(kF32, 12, [](const Graph& graph, int seed) {
    for (int64_t limit = 64;; limit += limit / 4) {
      try {
        return engine_agrees(graph, {{2, 7}, {1, 1}, {2, 7}}, 1e-4, {.threads = 1 + seed % 3, .memory_limit = limit});
      } catch (const Error& error) {
        if (!std::string_view(error.what()).starts_with("the memory limit is")) throw;
      }
    }
  });
}

TEST(RandomGraph, SimplifyingChangesNoBit) {
  for_random_graphs(kF32, 12,
                    [](const Graph& graph, int /*seed*/) { return computes_the_same(passes::simplify(graph), graph); });
}

TEST(RandomGraph, TextParsesBack) {
  for_random_graphs(kF16, 20, [](const Graph& graph, int /*seed*/) {
    const std::string text = ir::print(graph);
    const std::string again = ir::print(ir::parse(text));
    return text == again ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << text << "became\n" << again;
  });
}

}  // namespace
}  // namespace lowbeam::testing
