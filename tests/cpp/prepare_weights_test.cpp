#include "passes/lower/prepare_weights.h"

#include "reference/evaluate.h"
#include "support/graphs.h"

namespace lowbeam::testing {
namespace {

TEST(PrepareWeights, SplitsOffNodesThatDependOnNoInput) {
  const Graph graph = build([](Builder& b) {
    const Value x = b.input("x", {kF32, {batch(), 4}});
    const Value table = b.unary(UnaryKind::kExp, b.add(b.weight("w", {kF32, {4}}), b.cast(b.iota({4}), kF32)));
    return std::vector{b.mul(x, b.broadcast(table, x.shape()))};
  });
  const auto [preparation, main] = passes::prepare_weights(graph);
  EXPECT_EQ(count(preparation, "exp"), 1);
  EXPECT_EQ(count(main, "exp") + count(main, "iota"), 0);
  EXPECT_FALSE(passes::rearranged_weight(preparation.outputs.at(0)));
  EXPECT_TRUE(engine_agrees(graph, {{3}}, 1e-6));
}

TEST(PrepareWeights, NeitherBroadcastsNorUpcastsLargeWeights) {
  const Graph graph = build([](Builder& b) {
    const ir::Shape square = {1000, 1000};
    const Value column = b.broadcast(b.weight("column", {kF32, {1000, 1}}), square);
    return std::vector{b.add(column, b.broadcast(b.weight("row", {kF32, {1, 1000}}), square)),
                       b.cast(b.weight("half", {kF16, square}), kF32)};
  });
  const auto [preparation, main] = passes::prepare_weights(graph);
  EXPECT_EQ(count(preparation, "weight"), std::ssize(preparation.nodes));
  EXPECT_EQ(count(main, "add") + count(main, "cast"), 2);
}

TEST(PrepareWeights, HeavyArithmeticIsFoldedOnlyOnRequest) {
  const Graph graph = build([](Builder& b) {
    const Value table = b.weight("table", {kF32, {9, 4}});
    const Value mixed = b.emit(ir::Attention{}, {table, b.mul(table, 0.5), table});
    return std::vector{b.matmul(b.input("x", {kF32, {batch(), 9}}), mixed), b.add(table, 1.0), mixed};
  });
  EXPECT_EQ(count(passes::prepare_weights(graph).main, "attention"), 1);
  EXPECT_EQ(count(passes::prepare_weights(graph, passes::Folding::kAll).main, "attention"), 0);
  EXPECT_TRUE(engine_agrees(graph, {{3}}, 1e-5));
}

TEST(PrepareWeights, RestoresARearrangedWeight) {
  const Graph graph = build([](Builder& b) {
    return std::vector{b.permute(b.reshape(b.transpose(b.weight("w", {kF32, {4, 6}})), {2, 3, 4}), {1, 2, 0})};
  });
  Random random(0);
  const ir::Weights weights = random_weights(random, graph);
  const Graph preparation = passes::prepare_weights(graph).preparation;
  const Tensor prepared = reference::evaluate(preparation, {}, weights).at(0).copy();
  EXPECT_EQ(passes::rearranged_weight(preparation.outputs[0]), "w");
  EXPECT_TRUE(is_close(passes::restore_original("w", preparation.outputs[0], prepared), weights.at("w"), 0));
}

}  // namespace
}  // namespace lowbeam::testing
