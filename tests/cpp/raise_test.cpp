#include <limits>

#include "backends/cpu/target.h"
#include "passes/pipeline.h"
#include "passes/raise/attention.h"
#include "passes/raise/norms.h"
#include "passes/simplify/simplify.h"
#include "support/graphs.h"

namespace lowbeam::testing {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// Counts the composites that raising makes, and checks that the results are unchanged.
int raised(const Graph& graph, std::string_view name, DType dtype = kF32) {
  const Graph result = passes::raise_attention(passes::raise_norms(passes::simplify(graph)));
  EXPECT_TRUE(computes_the_same(result, graph, 4 * tolerance_for(dtype)));
  return count(result, name);
}

Graph norm_graph(bool centered, const ir::Axes& axes) {
  return build([&](Builder& b) {
    Value x = b.input("x", {kF32, {batch(), 6, 6}});
    if (centered) x = b.sub(x, b.broadcast(b.mean(x, axes), x.shape()));
    const Value deviation = b.unary(UnaryKind::kSqrt, b.add(b.mean(b.mul(x, x), axes), 1e-2));
    return std::vector{b.div(x, b.broadcast(deviation, x.shape()))};
  });
}

TEST(RaiseNorms, FindsRmsAndLayerNorms) {
  EXPECT_EQ(raised(norm_graph(false, {2}), "norm"), 1);
  EXPECT_EQ(raised(norm_graph(true, {2}), "norm"), 1);
  EXPECT_EQ(raised(norm_graph(true, {2}), "reduce"), 0);
}

TEST(RaiseNorms, LeavesOtherAxesAlone) { EXPECT_EQ(raised(norm_graph(true, {1}), "norm"), 0); }

using Scoring = std::function<Value(Builder&, Value scores)>;

Graph attention_graph(const Scoring& score, DType dtype = kF32, bool returns_weights = false) {
  return build([&](Builder& b) {
    const ir::Type heads{dtype, {batch(), 2, length(), 4}};
    const Value query = b.mul(b.input("query", heads), 0.5);
    const Value scores = b.matmul(query, b.transpose(b.input("key", heads)));
    const Value weights = b.cast(b.emit(ir::Softmax{}, {b.widen(score(b, scores))}), dtype);
    std::vector outputs = {b.matmul(weights, b.input("value", heads))};
    if (returns_weights) outputs.push_back(weights);
    return outputs;
  });
}

/// With `by_query` the mask has one value for each query, so whole rows are masked.
Value mask(Builder& b, Value scores, const std::string& name, DType dtype = kBool, bool by_query = false) {
  return b.broadcast(b.input(name, {dtype, {length(), by_query ? 1 : length()}}), scores.shape());
}

TEST(RaiseAttention, TakesScalesAndMasks) {
  const std::vector<Scoring> spellings = {
      [](Builder& /*b*/, Value s) { return s; },
      [](Builder& b, Value s) { return b.add(mask(b, s, "bias", kF32), b.div(s, b.constant_like(s, 3))); },
      [](Builder& b, Value s) {
        return b.select(mask(b, s, "keep", kBool, true), s, b.constant_like(s, kMinusInfinity));
      },
      [](Builder& b, Value s) { return b.select(mask(b, s, "hide"), b.constant_like(s, -3), s); },
      [](Builder& b, Value s) {
        const Value biased = b.add(s, mask(b, s, "bias", kF32));
        return b.select(mask(b, s, "keep", kBool, true), biased, b.constant(Scalar::lowest(kF32), s.shape()));
      },
      [](Builder& b, Value s) {
        const Value windows = b.reshape(b.add(s, mask(b, s, "bias", kF32)), {2, batch(), length(), length()});
        return b.reshape(b.add(windows, mask(b, windows, "shift", kF32)), s.shape());
      },
  };
  for (size_t i = 0; i < spellings.size(); ++i) {
    EXPECT_EQ(raised(attention_graph(spellings[i]), "attention"), 1) << i;
    EXPECT_TRUE(engine_agrees(attention_graph(spellings[i]), {{2, 9}, {1, 1}}, 1e-5)) << i;
  }
}

TEST(RaiseAttention, KeepsAFullyMaskedFloat16RowUniform) {
  const Scoring lowest_mask = [](Builder& b, Value s) {
    const Value keep = mask(b, s, "keep", kBool, true);
    return b.add(s, b.select(keep, b.constant_like(s, 0), b.constant(Scalar::lowest(kF16), s.shape())));
  };
  EXPECT_EQ(raised(attention_graph(lowest_mask, kF16), "attention", kF16), 1);
}

TEST(RaiseAttention, LeavesWhatItCannotExpress) {
  const Scoring scaled_mask = [](Builder& b, Value s) { return b.mul(b.add(s, mask(b, s, "bias", kF32)), 2.0); };
  const Scoring capped = [](Builder& b, Value s) { return b.unary(UnaryKind::kTanh, s); };
  EXPECT_EQ(raised(attention_graph(scaled_mask), "attention"), 0);
  EXPECT_EQ(raised(attention_graph(capped), "attention"), 0);
  EXPECT_EQ(raised(attention_graph([](Builder& /*b*/, Value s) { return s; }, kF32, true), "attention"), 0);
}

TEST(Legalize, ExpandsWhatTheTargetLacks) {
  const Graph graph = attention_graph([](Builder& /*b*/, Value s) { return s; });
  const Graph legal = passes::optimize(graph, {"plain", [](Value node) { return !ir::is_composite(node.op()); }, {}});
  EXPECT_EQ(count(legal, "attention") + count(legal, "softmax"), 0);
  EXPECT_TRUE(computes_the_same(legal, graph, 1e-5));
  EXPECT_EQ(count(passes::optimize(graph, cpu::target()), "attention"), 1);
}

TEST(Legalize, RefusesAPrimitiveThatTheTargetLacks) {
  const Graph graph = norm_graph(false, {1});
  EXPECT_EQ(error_from([&] {
              passes::optimize(graph, {"rootless", [](Value node) { return !node.is(UnaryKind::kSqrt); }, {}});
            }),
            "the model: the rootless target has no 'sqrt' for float32");
}

}  // namespace
}  // namespace lowbeam::testing
