// The passes and kernels for decoders.
#include <algorithm>
#include <numeric>

#include "engine/engine.h"
#include "ir/indexing.h"
#include "passes/decode/appending.h"
#include "passes/decode/paging.h"
#include "passes/raise/experts.h"
#include "passes/row_mixing.h"
#include "reference/evaluate.h"
#include "support/decoders.h"
#include "support/instruction_sets.h"
#include "support/plans.h"

namespace lowbeam::testing {
namespace {

using ir::Array;

constexpr int64_t kPage = ir::PageLayout::kTokens;

Tensor integers(const std::vector<int64_t>& values, Extents shape = {}) {
  if (shape.empty()) shape = {std::ssize(values)};
  return tensor_of(kI64, {values.begin(), values.end()}, shape);
}

std::vector<int64_t> counting(int64_t first, int64_t count) {
  std::vector<int64_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

struct AttentionCase {
  ir::CausalAttention attention;
  int heads, group, depth, value_depth;
  DType cache;
  bool has_sinks = false;
};

const std::vector<AttentionCase> kCases = {
    {{.scale = 0.2}, 2, 3, 64, 64, kF32},
    {{.scale = 0.4, .soft_cap = 2, .window = 45}, 1, 1, 24, 12, kF16},
    {{.scale = 1, .chunk = 70}, 3, 2, 5, 3, kBF16, true},
    {{.scale = 0.3, .window = 280}, 1, 7, 16, 40, kF32, true},
};

/// Two sequences in one cache, whose pages are interleaved, and whose unused slots hold NaN.
class TwoSequences {
 public:
  static constexpr int64_t kLength = 300;
  static constexpr int64_t kPages = 10;

  explicit TwoSequences(const AttentionCase& own) {
    Random random(0);
    const ir::PageLayout layout{7, own.heads, own.depth, own.value_depth};
    const Expr tokens = length();
    graph_ = build([&](Builder& b) {
      const Value query = b.input("query", {kF32, {tokens, own.heads * own.group, own.depth}});
      const Value key = b.input("key", {kF32, {tokens, own.heads, own.depth}});
      const Value value = b.input("value", {kF32, {tokens, own.heads, own.value_depth}});
      const Array sequences(b, b.input("sequences", {kI64, {tokens}}));
      const Array positions(b, b.input("positions", {kI64, {tokens}}));
      const Array tables = arange(b, 2 * kPages).reshape({kPages, 2}).transpose();
      const Value slots = gather(tables, {sequences, positions / kPage}) * kPage + positions % kPage;
      const Value cache = b.emit(ir::Input{"cache", {own.cache, {2 * kPages, layout.end()}}, true});
      const Value written = b.emit(ir::WriteCache{layout}, {cache, key, value, slots});
      std::vector<Value> operands = {query, written, tables, sequences, positions};
      if (own.has_sinks) operands.push_back(arange(b, query.size(1)).cast(kF32));
      return std::vector{b.emit(ir::PagedAttention{own.attention, layout}, operands), written};
    });
    for (const Value input : std::span(graph_.inputs).first(3)) {
      operands_.push_back(random_tensor(random, kF32, ir::static_sizes(ir::with_size(input.shape(), 0, 2 * kLength))));
    }
    std::vector<int64_t> sequences(kLength, 0);
    std::vector<int64_t> positions = counting(0, kLength);
    sequences.resize(2 * kLength, 1);
    std::ranges::copy(counting(0, kLength), std::back_inserter(positions));
    operands_.insert(operands_.end(), {integers(sequences), integers(positions)});
    empty_ = Tensor::filled({own.cache, ir::kNan}, {2 * kPages, layout.end()});
  }

  /// The inputs for some tokens, of which the first `kLength` are the first sequence's.
  std::vector<Tensor> inputs(int64_t first, int64_t count, const Tensor& cache) const {
    std::vector<Tensor> all;
    all.reserve(operands_.size() + 1);
    for (const Tensor& operand : operands_) all.push_back(operand.sliced(0, first, count));
    all.push_back(cache);
    return all;
  }

  /// Returns the results, and the cache.
  std::pair<Tensor, Tensor> run_in_steps(int64_t step, int threads) const {
    Engine engine(Model{graph_, {}, "", {}}, {.threads = threads});
    const Tensor cache = empty_.copy();
    const Tensor results =
        Tensor::uninitialized(kF32, ir::static_sizes(ir::with_size(graph_.outputs[0].shape(), 0, 2 * kLength)));
    for (int64_t first = 0; first < 2 * kLength; first += step) {
      const int64_t count = std::min(step, 2 * kLength - first);
      results.sliced(0, first, count).copy_from(engine.run(inputs(first, count, cache))[0]);
    }
    return {results, cache};
  }

  const Graph& graph() const { return graph_; }

 private:
  Graph graph_;
  std::vector<Tensor> operands_;
  Tensor empty_;
};

LOWBEAM_ON_EACH_INSTRUCTION_SET(PagedAttention);

TEST_P(PagedAttention, AgreesWithItsDefinitionAndIsTheSameInAnySteps) {
  for (const AttentionCase& own : kCases) {
    const TwoSequences sequences(own);
    const auto [results, cache] = sequences.run_in_steps(500, 1);
    for (const int64_t first : {68, 254, 298}) {
      const std::vector<Tensor> expected = reference::evaluate(sequences.graph(), sequences.inputs(first, 4, cache));
      EXPECT_TRUE(is_close(results.sliced(0, first, 4), expected[0], tolerance_for(kF32))) << first;
      EXPECT_TRUE(is_close(cache, expected[1], 0));
    }
    for (const int64_t step : {1, 7, 45}) {
      EXPECT_TRUE(is_close(sequences.run_in_steps(step, 2).first, results, 0)) << step;
    }
  }
}

TEST(PagedCache, RefusesAPageOutsideTheCache) {
  const TwoSequences sequences(kCases[2]);
  std::vector<Tensor> inputs = sequences.inputs(0, 1, sequences.run_in_steps(500, 1).second);
  inputs[4] = integers({TwoSequences::kPages * kPage});
  Engine engine(Model{sequences.graph(), {}, "", {}});
  EXPECT_NE(error_from([&] { engine.run(inputs); }).find("out of range"), std::string::npos);
}

TEST(Paging, AStepGivesTheDecodersLogitsAndCopiesNoCache) {
  const Model model = tiny_decoder();
  const Graph paged = passes::with_paged_cache(model.graph, kF32);
  EXPECT_EQ(count(paged, "paged_attention"), 2);
  for (const plan::StepInfo& step : plan_of(paged).infos) {
    const bool gives_cache = step.result == paged.inputs.back().type();
    EXPECT_EQ(gives_cache, step.kernel == "write_cache") << step.kernel;
  }
  const auto is_on_chosen_rows = [&](Value node) {
    return node.is<ir::Linear>() && node.size(0) == paged.outputs[0].size(0);
  };
  EXPECT_EQ(std::ranges::count_if(paged.nodes, is_on_chosen_rows), 2);  // the last layer's projection, and the head

  const Tensor tokens = integers(counting(3, 40));
  const Tensor positions = integers(counting(0, 40));
  const Tensor cache = Tensor::filled({kF32, 0}, {3, paged.inputs.back().size(1).constant_term()}).copy();
  const std::vector inputs = {
      tokens, positions, integers(std::vector<int64_t>(40)), integers({2, 0}, {1, 2}), integers({37, 39}), cache};
  const Tensor expected = reference::evaluate(model.graph, std::vector{tokens, positions}, model.weights)[0];
  EXPECT_TRUE(is_close(reference::evaluate(paged, inputs, model.weights)[0], expected.sliced(0, 37, 2, 2), 1e-5));
}

/// The name of the first node that may mix tokens, in a function of x [T, 4].
std::string mixing_in(const std::function<Array(Array)>& function) {
  const Graph graph = build([&](Builder& b) {
    const Array tokens(b, b.input("tokens", {kI64, {Expr::symbol("tokens", {1, 512})}}));
    return std::vector<Value>{function(ir::gather({b, b.weight("table", {kF32, {600, 4}})}, {tokens}))};
  });
  const Value node = passes::find_row_mixing(graph);
  return node ? std::string(ir::name_of(node.op())) : "";
}

Array repeated(Array x) { return x.unsqueeze(1).broadcast({x.size(0), 3, 4}).merge(0, 2); }
Array tiled(Array x) { return x.unsqueeze(0).broadcast({3, x.size(0), 4}).merge(0, 2); }

TEST(TokenMixing, IsNotFoundInWorkOnSingleTokens) {
  EXPECT_EQ(mixing_in([](Array x) { return x / x.sum({1}) + x.scan(ReduceKind::kSum, 1); }), "");
  EXPECT_EQ(mixing_in([](Array x) { return take_along(x, 1, x.argsort(1, true, 2)); }), "");
  EXPECT_EQ(mixing_in([](Array x) { return scatter(x.filled(0), indices_along(1, x.argsort(1)), x); }), "");
  EXPECT_EQ(mixing_in([](Array x) { return exp(repeated(x)).reshape({x.size(0), 3, 4}).sum({1}); }), "");
  EXPECT_EQ(mixing_in([](Array x) { return exp(tiled(x)).reshape({3, x.size(0), 4}).sum({0}); }), "");
  EXPECT_EQ(mixing_in([](Array x) { return matmul(x.unsqueeze(2), x.unsqueeze(1)); }), "");
}

TEST(TokenMixing, IsFoundWhereverOneTokenMeetsAnother) {
  EXPECT_EQ(mixing_in([](Array x) { return x - x.max({0}); }), "reduce");
  EXPECT_EQ(mixing_in([](Array x) { return x.scan(ReduceKind::kSum, 0); }), "scan");
  EXPECT_EQ(mixing_in([](Array x) { return matmul(matmul(x, x.transpose()), x); }), "matmul");
  EXPECT_EQ(mixing_in([](Array x) { return pad(x, 0, 1, 0).slice(0, 0, x.size(0)); }), "concat");
  EXPECT_EQ(mixing_in([](Array x) { return x.reshape({4, x.size(0)}); }), "reshape");
  EXPECT_EQ(mixing_in([](Array x) { return repeated(x) + tiled(x); }), "add");
  EXPECT_EQ(mixing_in([](Array x) { return tiled(x).reshape({x.size(0), 3, 4}); }), "reshape");
  EXPECT_EQ(mixing_in([](Array x) { return gather(x, {x.at(1, 0).cast(kI64)}); }), "gather");
  EXPECT_EQ(mixing_in([](Array x) { return scatter(x, {x.at(1, 0).cast(kI64)}, x); }), "scatter");
}

TEST(TokenMixing, IsFoundWhereATokensPlaceOrTheirNumberMatters) {
  EXPECT_EQ(mixing_in([](Array x) { return x + x.positions(0).cast(kF32); }), "cast");
  EXPECT_EQ(mixing_in([](Array x) { return x * x.size(0); }), "size_value");
  EXPECT_EQ(mixing_in([](Array x) { return gather(x, {x.positions(0), x.positions(0)}); }), "gather");
  const auto table = [](Array x) { return x.sibling(x.builder().weight("positions", {kF32, {512, 4}})); };
  EXPECT_EQ(mixing_in([&](Array x) { return x + table(x).slice(0, 0, x.size(0)); }), "slice");
  EXPECT_EQ(mixing_in([&](Array x) { return x + gather(table(x), {x.positions(0).flatten()}); }), "gather");
}

TEST(Appending, WritesOnlyTheNewElements) {
  const Graph graph = build([](Builder& b) {
    const Array past(b, b.input("past", {kF32, {2, length(), 3}}));
    const Array all = ir::concat({past, exp(Array(b, b.input("new", {kF32, {2, batch(), 3}})))}, 1);
    return std::vector<Value>{all * 2, all};
  });
  const std::vector<passes::Append> appends = passes::find_appends(graph, std::vector<size_t>{0, 1});
  ASSERT_EQ(appends.size(), 1);
  const Graph in_place = passes::append_in_place(graph, appends);
  EXPECT_EQ(kernel_names(in_place), "exp, mul, copy");  // the copy is of the empty output

  Random random(0);
  const Tensor buffer = random_tensor(random, kF32, {2, 9, 3});
  const Tensor added = random_tensor(random, kF32, {2, 2, 3});
  const std::vector<Tensor> expected = reference::evaluate(graph, std::vector{buffer.sliced(1, 0, 4), added});
  const Tensor doubled =
      Engine(Model{in_place, {}, "", {}}).run(std::vector{Tensor::uninitialized(kU8, {4, 0}), buffer, added})[0];
  EXPECT_TRUE(are_close({doubled, buffer.sliced(1, 0, 6)}, expected, 1e-6));
}

TEST(TiedTables, AreHeldOnceAndLookedUpInThePanels) {
  const Graph graph = build([](Builder& b) {
    const Array table(b, b.weight("table", {kF32, {600, 64}}));
    const Array ids(b, b.input("ids", {kI64, {batch(), 3}}));
    return std::vector<Value>{matmul(tanh(gather(table, {ids * 99}, /*wraps=*/true)), table.transpose())};
  });
  Random random(0);
  const Model model{graph, random_weights(random, graph), "", {}};
  for (const char* scheme : {"", "int8", "int4", "int4-weights"}) {
    const Compilation compiled = compile(model, {.quantize = scheme}, target_named("cpu"));
    const cpu::Plan plan = cpu::make_plan(compiled.prepared().main);
    const auto is_table = [](const cpu::WeightBuffer& own) { return sym::product(own.weight.type.shape) == 600 * 64; };
    EXPECT_EQ(std::ranges::count_if(plan.weights, is_table), 1) << scheme;
    const std::vector inputs = {integers({0, 1, 6, -1, 3, -6}, {2, 3})};
    EXPECT_TRUE(are_close(Engine(compiled).run(inputs),
                          reference::evaluate(compiled.model.graph, inputs, compiled.model.weights), 2e-3))
        << scheme;
  }
}

TEST(RaiseExperts, SortsRowsInsteadOfCopyingMatrices) {
  const Graph graph = build([](Builder& b) {
    const Array x(b, b.input("x", {kF32, {batch(), 6}}));
    const Array experts = x.argsort(1, true, 1).flatten() - 2;
    const auto picked = [&](const char* name, const ir::Shape& shape) {
      return ir::gather({b, b.weight(name, {kF32, shape})}, {experts}, /*wraps=*/true);
    };
    const Array wide = matmul(picked("up", {6, 9, 6}), x.unsqueeze(2)).transpose();
    return std::vector<Value>{matmul(tanh(wide), picked("down", {6, 9, 5}))};
  });
  const Graph raised = passes::raise_experts(graph);
  EXPECT_EQ(count(raised, "grouped_matmul"), 2);
  EXPECT_EQ(count(raised, "matmul"), 0);
  EXPECT_TRUE(computes_the_same(raised, graph, 1e-5));
}

}  // namespace
}  // namespace lowbeam::testing
