#include "passes/simplify/simplify.h"

#include "ir/text.h"
#include "support/graphs.h"

namespace lowbeam::testing {
namespace {

using Body = std::function<Value(Builder&, Value)>;

Graph graph_of(const Body& body, DType dtype) {
  return build([&](Builder& b) { return std::vector{body(b, b.input("x", {dtype, {batch(), length(), 6}}))}; });
}

/// `before` becomes `after`, and computes the same.
void expect_simplified(const Body& before, const Body& after, DType dtype = kF32) {
  const Graph graph = graph_of(before, dtype);
  const Graph simplified = passes::simplify(graph);
  EXPECT_EQ(ir::print(simplified), ir::print(graph_of(after, dtype)));
  EXPECT_TRUE(computes_the_same(simplified, graph));
}

Value itself(Builder& /*b*/, Value x) { return x; }

TEST(Simplify, MergesViews) {
  expect_simplified([](Builder& b, Value x) { return b.reshape(b.reshape(x, {6 * length() * batch()}), x.shape()); },
                    itself);
  expect_simplified(
      [](Builder& b, Value x) {
        return b.permute(b.permute(x, {1, 2, 0}), {0, 2, 1});
      },
      [](Builder& b, Value x) {
        return b.permute(x, {1, 0, 2});
      });
  expect_simplified([](Builder& b, Value x) { return b.slice(b.slice(x, 2, 1, 5), 2, 1, 2, 2); },
                    [](Builder& b, Value x) { return b.slice(x, 2, 2, 2, 2); });
  expect_simplified(
      [](Builder& b, Value x) {
        return b.transpose(b.reshape(x, {batch(), 1, 6 * length()}));
      },
      [](Builder& b, Value x) {
        return b.reshape(x, {batch(), 6 * length(), 1});
      });
}

TEST(Simplify, TakesPartsOutOfAConcat) {
  expect_simplified(
      [](Builder& b, Value x) {
        return b.slice(b.concat({b.mul(x, x), x}, 1), 1, length(), length());
      },
      itself);
  expect_simplified([](Builder& b, Value x) { return b.concat({b.slice(x, 2, 0, 0), x}, 2); }, itself);
}

TEST(Simplify, FoldsConstantsAndNeutralOperands) {
  expect_simplified([](Builder& b, Value x) { return b.mul(x, b.unary(UnaryKind::kExp, b.constant_like(x, 0))); },
                    itself);
  expect_simplified([](Builder& b, Value x) { return b.add(x, 0.0); }, itself, kI32);
  expect_simplified(
      [](Builder& b, Value x) {
        return b.select(b.constant({kBool, false}, x.shape()), b.mul(x, x), x);
      },
      itself);
  expect_simplified([](Builder& b, Value x) { return b.unary(UnaryKind::kNot, b.unary(UnaryKind::kNot, x)); }, itself,
                    kBool);
}

TEST(Simplify, SkipsRewritesThatAreNotBitExact) {
  const Body add_zero = [](Builder& b, Value x) { return b.add(x, 0.0); };
  const Body through_half = [](Builder& b, Value x) { return b.cast(b.cast(x, kF16), kF32); };
  expect_simplified(add_zero, add_zero);
  expect_simplified(through_half, through_half);
  expect_simplified([](Builder& b, Value x) { return b.cast(b.cast(x, kF32), kF16); }, itself, kF16);
}

TEST(Simplify, ComputesBeforeBroadcasting) {
  const ir::Shape wide = {3, batch(), length(), 6};
  expect_simplified([&](Builder& b, Value x) { return b.unary(UnaryKind::kExp, b.broadcast(x, wide)); },
                    [&](Builder& b, Value x) {
                      return b.broadcast(b.unary(UnaryKind::kExp, b.reshape(x, ir::padded(x.shape(), 4))), wide);
                    });
}

TEST(Simplify, UndoesTheSpellingsOfMmAndBmm) {
  const Body plain = [](Builder& b, Value x) { return b.matmul(x, b.weight("w", {kF32, {6, 4}})); };
  expect_simplified(
      [](Builder& b, Value x) {
        const Value rows = b.reshape(x, {batch() * length(), 6});
        return b.reshape(b.matmul(rows, b.weight("w", {kF32, {6, 4}})), {batch(), length(), 4});
      },
      plain);
  expect_simplified(
      [](Builder& b, Value x) {
        return b.matmul(x, b.broadcast(b.weight("w", {kF32, {6, 4}}), {batch(), 6, 4}));
      },
      plain);
}

TEST(Simplify, OnlyAFloatCanDifferFromItself) {
  const Graph graph = build([](Builder& b) {
    const Value integers = b.input("integers", {kI32, {batch()}});
    const Value floats = b.input("floats", {kF32, {batch()}});
    return std::vector{b.binary(BinaryKind::kNotEqual, integers, integers),
                       b.binary(BinaryKind::kNotEqual, floats, floats)};
  });
  EXPECT_EQ(count(passes::simplify(graph), "not_equal"), 1);
  EXPECT_TRUE(computes_the_same(passes::simplify(graph), graph));
}

TEST(Simplify, EmptyReductionsAreConstants) {
  const Graph graph = build([](Builder& b) {
    const Value none = b.input("x", {kF32, {batch(), 0}});
    return std::vector{b.reduce(ReduceKind::kMax, none, {1}), b.matmul(none, b.transpose(none)), b.add(none, none)};
  });
  const Graph simple = passes::simplify(graph);
  EXPECT_EQ(count(simple, "constant") + 1, std::ssize(simple.nodes));
  EXPECT_TRUE(computes_the_same(simple, graph));
}

}  // namespace
}  // namespace lowbeam::testing
