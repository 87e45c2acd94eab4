// Tests the passes that remove arithmetic on which no output depends.
#include <algorithm>
#include <limits>

#include "engine/engine.h"
#include "ir/array.h"
#include "passes/prune/drop_unread_rows.h"
#include "passes/prune/skip_padding.h"
#include "reference/evaluate.h"
#include "support/graphs.h"

namespace lowbeam::testing {
namespace {

using ir::Array;
using Head = std::function<Array(Array tokens, Array keep)>;

constexpr double kLowest = std::numeric_limits<float>::lowest();

/// A two-layer encoder. Padding is masked by adding `penalty` to its scores, or by a bool mask if there is no penalty.
Graph encoder(const Head& head, std::optional<double> penalty = std::nullopt, bool causal = false) {
  return build([&](Builder& b) {
    const Expr tokens = length() + 1;
    Array x(b, b.input("x", {kF32, {batch(), tokens, 12}}));
    const Array keep(b, b.input("keep", {kBool, {batch(), tokens}}));
    const Array row = penalty ? (~keep).cast(kF32) * *penalty : keep;
    const Array mask = row.unsqueeze(1).unsqueeze(1).broadcast({batch(), 2, tokens, tokens});
    for (const std::string layer : {"0", "1"}) {
      const auto heads = [&](const char* name) {
        return x.sibling(linear(b, x, layer + name)).regroup(2, 1, {2, 6}).transpose(1, 2);
      };
      const Array mixed(
          b, b.emit(ir::Attention{.scale = 0.02, .causal = causal}, {heads("q"), heads("k"), heads("v"), mask}));
      x = x.sibling(b.emit(ir::Norm{true, 1e-5}, {x + x.sibling(linear(b, mixed.transpose(1, 2).merge(2, 2), layer))}));
    }
    return std::vector<Value>{head(x, keep)};
  });
}

Array first_token(Array tokens, Array /*keep*/) { return tokens.slice(1, 0, 1); }
Array every_token(Array tokens, Array /*keep*/) { return tokens; }
Array masked_sum(Array tokens, Array keep) { return (tokens * keep.cast(kF32).unsqueeze(2)).sum({1}); }

/// Counts the linear layers that work on only one token of each sequence.
int64_t single_token_layers(const Graph& graph) {
  const Graph result = passes::drop_unread_rows(graph);
  EXPECT_TRUE(computes_the_same(result, graph, 1e-6));
  return std::ranges::count_if(result.nodes, [](Value node) { return node.is<ir::Linear>() && node.size(1) == 1; });
}

TEST(DropUnreadRows, TheLastLayerNeedsOtherTokensOnlyAsKeysAndValues) {
  EXPECT_EQ(single_token_layers(encoder(first_token)), 2);
  EXPECT_EQ(single_token_layers(encoder([](Array x, Array /*keep*/) { return x.slice(1, length(), 1); })), 2);
}

TEST(DropUnreadRows, ACausalQueryKeepsItsPosition) {
  EXPECT_EQ(single_token_layers(encoder(first_token, {}, true)), 1);
}

TEST(DropUnreadRows, KeepsRowsThatAnyConsumerReads) {
  EXPECT_EQ(single_token_layers(encoder([](Array x, Array /*keep*/) { return x.slice(1, 0, 1) + x.sum({1}); })), 0);
}

/// Counts the linear layers that work on packed, unpadded tokens. The masks have holes, and one hides a whole sequence.
int64_t packed_layers(const Graph& graph) {
  const Graph result = passes::skip_padding(graph);
  Random random(0);
  const Model model{graph, random_weights(random, graph), "", {}};
  const std::vector inputs = {random_tensor(random, kF32, {4, 4, 12}),
                              tensor_of(kBool, {1, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 0, 1, 0}, {4, 4})};
  const std::vector<Tensor> expected = reference::evaluate(graph, inputs, model.weights);
  EXPECT_TRUE(are_close(reference::evaluate(result, inputs, model.weights), expected, 1e-6));
  EXPECT_TRUE(are_close(Engine(model).run(inputs), expected, 2e-5));
  EXPECT_TRUE(engine_agrees(graph, {{3, 40}, {0, 2}, {1, 0}}, 2e-5, 16));
  return std::ranges::count_if(result.nodes, [](Value node) { return node.is<ir::Linear>() && node.rank() == 2; });
}

TEST(SkipPadding, PacksTokensForAClassifierAndForAMaskedSum) {
  EXPECT_EQ(packed_layers(encoder(first_token)), 8);
  EXPECT_EQ(packed_layers(encoder(masked_sum, kLowest)), 8);
}

TEST(SkipPadding, ATokenWithASmallPenaltyStillCounts) { EXPECT_EQ(packed_layers(encoder(first_token, -1.0)), 8); }

/// The number of tokens in the first packed matmul, for a batch of which one sequence is all padding.
int64_t live_tokens(const Graph& graph) {
  Random random(0);
  Engine engine(Model{graph, random_weights(random, graph), "", {}});
  const std::vector inputs = {random_tensor(random, kF32, {2, 4, 12}),
                              tensor_of(kBool, {0, 1, 1, 0, 0, 0, 0, 0}, {2, 4})};
  const std::vector<KernelTiming> kernels = engine.profile(inputs);
  return std::ranges::find_if(kernels, [](const KernelTiming& kernel) { return kernel.flops > 0; })->shape[0];
}

// The first token of each sequence is always live.
TEST(SkipPadding, AFullyMaskedRowReadsNoKeysIfItGivesZeros) {
  EXPECT_EQ(live_tokens(encoder(masked_sum)), 3 + 1);
  EXPECT_EQ(live_tokens(encoder(masked_sum, kLowest)), 3 + 4);
}

TEST(SkipPadding, KeepsPaddingThatReachesAnOutput) {
  EXPECT_EQ(packed_layers(encoder(every_token)), 0);
  EXPECT_EQ(packed_layers(encoder([](Array x, Array /*keep*/) { return x.sum({1}); })), 0);
}

}  // namespace
}  // namespace lowbeam::testing
