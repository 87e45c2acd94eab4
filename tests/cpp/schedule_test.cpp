#include <algorithm>

#include "engine/engine.h"
#include "ir/indexing.h"
#include "support/plans.h"

namespace lowbeam::testing {
namespace {

/// Checks the engine's results, and returns the names of its kernels.
std::string kernels_of(const Graph& graph) {
  EXPECT_TRUE(engine_agrees(graph, {{2, 7}, {1, 1}}, 1e-5));
  return kernel_names(graph);
}

Value tokens(Builder& b) { return b.input("x", {kF32, {batch(), length(), 12}}); }

TEST(Schedule, BiasActivationAndResidualAreEpilogues) {
  const Graph graph = build([](Builder& b) {
    const Value x = tokens(b);
    const Value sum = b.add(linear(b, b.emit(ir::Gelu{}, {linear(b, x, "up", 20)}), "down"), x);
    return std::vector{b.emit(ir::Norm{true, 1e-5}, {sum, b.weight("scale", {kF32, {12}})})};
  });
  EXPECT_EQ(kernels_of(graph), "matmul+add+gelu, matmul+add+add, norm+mul");
}

TEST(Schedule, EveryKindOfEpilogueRunsInTheTile) {
  const Graph graph = build([](Builder& b) {
    const ir::Array x(b, b.input("x", {kF32, {batch(), length(), 48}}));
    const ir::Array each_row(b, b.input("rows", {kF32, {batch(), length(), 1}}));
    const ir::Array y = clamp(x.sibling(linear(b, x, "w", 48)) * each_row - x, -9, 9) / 3;
    return std::vector<Value>{minimum(maximum(y, each_row), x)};
  });
  EXPECT_TRUE(engine_agrees(graph, {{2, 70}, {1, 1}}, 1e-5));
}

TEST(Schedule, GrowingConcatsShareOneBuffer) {
  const Graph graph = build([](Builder& b) {
    std::vector parts = {linear(b, tokens(b), "first")};
    for (const char* name : {"a", "b", "c"}) parts.push_back(linear(b, b.concat(parts, 2), name, 5));
    return std::vector{linear(b, b.concat(parts, 2), "last")};
  });
  EXPECT_EQ(kernels_of(graph), "matmul+add, matmul+add, matmul+add, matmul+add, matmul+add");
}

TEST(Schedule, APartWithOtherUsersStaysOutOfAConcatThatIsOverwritten) {
  for (const bool is_nested : {false, true}) {
    const Graph graph = build([&](Builder& b) {
      const ir::Array part(b, linear(b, b.input("x", {kF32, {3, 12}}), "w"));
      const ir::Array row(b, b.constant({kI64, 1}));
      const ir::Array changed = scatter(ir::concat({part, -part}, 1), {row}, row.cast(kF32));
      const ir::Array joined = is_nested ? ir::concat({changed, part * 2}, 1) : changed.slice(1, 0, 12) * part;
      return std::vector{linear(b, joined, "last")};
    });
    EXPECT_TRUE(engine_agrees(graph, {{}}, 1e-5));
  }
}

TEST(Schedule, AProfileCountsEveryIterationOfALoop) {
  const Graph graph = build([](Builder& b) {
    const std::vector initial = {b.constant({kBool, true}), b.constant({kI64, 0}), b.input("x", {kF32, {1, 12}})};
    return std::vector{b.loop(initial, [&](const std::vector<Value>& now) {
      const ir::Array count = ir::Array(b, now[1]) + 1;
      return std::vector<Value>{count < 5, count, linear(b, now[2], "w")};
    })[2]};
  });
  Random random(0);
  Engine engine(Model{graph, random_weights(random, graph), "", {}});
  double flops = 0;
  for (const KernelTiming& kernel : engine.profile(std::vector{random_tensor(random, kF32, {1, 12})}))
    flops += kernel.flops;
  EXPECT_EQ(flops, 5 * 2 * 12 * 12);
}

TEST(Schedule, HeadsAreSplitAndMergedWithoutCopies) {
  const Graph graph = build([](Builder& b) {
    const Value x = tokens(b);
    const Value packed = b.permute(b.reshape(linear(b, x, "qkv", 36), {batch(), length(), 3, 2, 6}), {2, 0, 3, 1, 4});
    const auto part = [&](int index) { return b.reshape(b.slice(packed, 0, index, 1), {batch(), 2, length(), 6}); };
    const Value heads = b.emit(ir::Attention{.scale = 0.01}, {part(0), part(1), part(2)});
    return std::vector{linear(b, b.reshape(b.permute(heads, {0, 2, 1, 3}), x.shape()), "out")};
  });
  EXPECT_EQ(kernels_of(graph), "matmul+add, attention, matmul+add");
}

TEST(Schedule, MatMulsWithACommonOperandFuseHorizontally) {
  const Graph graph = build([](Builder& b) {
    const Value x = tokens(b);
    const Value gated = b.mul(b.emit(ir::Gelu{}, {linear(b, x, "gate", 70)}), linear(b, x, "up", 70));
    return std::vector{linear(b, gated, "q"), linear(b, gated, "k", 5), linear(b, gated, "v", 300)};
  });
  EXPECT_EQ(kernels_of(graph), "matmul+add+matmul+add+gelu+mul, matmul+add|matmul+add|matmul+add");
  EXPECT_TRUE(engine_agrees(graph, {{3, 140}}, 1e-5, 16));
}

TEST(Schedule, AMatMulDoesNotFuseWithASiblingThatItReadsTransposed) {
  const Graph graph = build([](Builder& b) {
    const Value x = b.input("x", {kF32, {200, 12}});
    return std::vector{b.add(b.transpose(linear(b, x, "a", 200)), linear(b, x, "b", 200))};
  });
  EXPECT_EQ(kernels_of(graph), "matmul+add, matmul+add+add");
}

TEST(Schedule, GroupedQueriesShareKeysWithoutCopies) {
  const Graph graph = build([](Builder& b) {
    const auto repeated = [&](const std::string& name) {
      const Value heads = b.input(name, {kF32, {batch(), 2, 1, length(), 4}});
      return b.reshape(b.broadcast(heads, {batch(), 2, 3, length(), 4}), {batch(), 6, length(), 4});
    };
    return std::vector{
        b.emit(ir::Attention{}, {b.input("q", {kF32, {batch(), 6, 5, 4}}), repeated("k"), repeated("v")})};
  });
  EXPECT_EQ(kernels_of(graph), "attention");
}

TEST(Schedule, ImagesChangeLayoutOnlyAtTheEnds) {
  const Graph graph = build([](Builder& b) {
    const auto convolve = [&](ir::Array x, const std::string& name, int size, int groups) {
      const ir::Convolution op{{{1, 1}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}}, groups};
      const ir::Array y(b, b.emit(op, {x, b.weight(name, {kF32, {20, 20 / groups, size, size}})}));
      return maximum(y * ir::Array(b, b.weight(name + ".scale", {kF32, {20, 1, 1}})), 0);
    };
    const ir::Array stem = convolve({b, b.input("x", {kF32, {batch(), 20, length() + 1, 9}})}, "stem", 3, 1);
    return std::vector<Value>{convolve(convolve(convolve(stem, "depthwise", 5, 20), "grouped", 3, 2), "point", 1, 1) +
                              stem};
  });
  EXPECT_EQ(
      kernels_of(graph),
      "copy, winograd:patch_matmul+mul+max, patch_matmul+mul+max, patch_matmul+mul+max, matmul+mul+max+add, copy");
}

TEST(Schedule, TokensMadeByAConvolutionKeepTheirLayout) {
  const Graph graph = build([](Builder& b) {
    const Value image = b.input("x", {kF32, {batch(), 3, 2 * length() + 2, 6}});
    const ir::Convolution op{{{2, 2}, {1, 1}, {0, 0}, {0, 0}}};
    ir::Array x = ir::Array(b, b.emit(op, {image, b.weight("patch", {kF32, {12, 3, 2, 2}})})).merge(2, 2).transpose();
    for (const char* layer : {"0", "1"}) x = x + x.sibling(linear(b, x, layer));
    return std::vector<Value>{x};
  });
  EXPECT_EQ(kernels_of(graph), "copy, patch_matmul, matmul+add+add, matmul+add+add");
}

TEST(Schedule, ACacheIsUpdatedInPlace) {
  const auto plan_for = [](bool reads_old_cache) {
    const Graph graph = build([&](Builder& b) {
      const ir::Array entries(b, b.input("entries", {kF32, {length(), 2, 4}}));
      const ir::Array slots(b, b.input("slots", {kI64, {length()}}));
      const ir::Array cache(b, b.emit(ir::Input{"cache", {kF32, {2, 512, 4}}, true, "cache"}));
      const ir::Array next = scatter(cache.transpose(0, 1), {slots}, entries).transpose(0, 1);
      return std::vector<Value>{(reads_old_cache ? next - cache : next).sum({2}), next};
    });
    return kernel_names(graph);
  };
  EXPECT_EQ(plan_for(false), "scatter, reduce");
  EXPECT_EQ(plan_for(true), "copy, scatter, sub+reduce, copy");
}

TEST(Schedule, LoopInvariantsAreHoisted) {
  const Graph graph = build([](Builder& b) {
    const Value x = tokens(b);
    const ir::Array iterations(b, b.size_value(batch()));
    return std::vector{b.loop({iterations > 0, iterations, x}, [&](const std::vector<Value>& values) {
      const ir::Array remaining = ir::Array(b, values[1]) - 1;
      return std::vector<Value>{remaining > 0, remaining, b.add(values[2], linear(b, x, "fixed"))};
    })[2]};
  });
  EXPECT_TRUE(engine_agrees(graph, {{3, 7}, {0, 1}}, 1e-5));
  const cpu::Plan plan = plan_of(graph);
  ASSERT_EQ(plan.segments.size(), 3);
  const auto matmul_step = std::ranges::find(plan.infos, "matmul+add", &plan::StepInfo::kernel);
  EXPECT_LT(matmul_step - plan.infos.begin(), plan.segments[0].end_step);
}

TEST(Schedule, PartsOfAConcatAreWrittenInPlace) {
  const Graph graph = build([](Builder& b) {
    const Value x = tokens(b);
    return std::vector{b.concat({b.unary(UnaryKind::kExp, x), linear(b, x, "w"), x}, 2)};
  });
  EXPECT_EQ(kernels_of(graph), "exp, matmul+add, copy");
}

TEST(Schedule, AReductionFusesItsProducers) {
  const Graph graph = build([](Builder& b) {
    const Value x = tokens(b);
    return std::vector{b.reduce(ReduceKind::kSum, b.unary(UnaryKind::kExp, b.mul(x, x)), {2})};
  });
  EXPECT_EQ(kernels_of(graph), "mul+exp+reduce");
}

TEST(Schedule, TheArenaDoesNotGrowWithDepth) {
  const Graph graph = build([](Builder& b) {
    Value x = tokens(b);
    for (int layer = 0; layer < 20; ++layer) x = linear(b, x, std::to_string(layer));
    return std::vector{x};
  });
  const cpu::Plan plan = plan_of(graph);
  sym::Bindings sizes;
  sizes.bind(*batch().as_atom(), 4);
  sizes.bind(*length().as_atom(), 100);
  std::vector<int64_t> offsets(plan.buffers.size());
  EXPECT_EQ(plan.segments.at(0).memory.lay_out(sizes, offsets), 2 * 4 * 100 * 12 * sizeof(float));
}

}  // namespace
}  // namespace lowbeam::testing
