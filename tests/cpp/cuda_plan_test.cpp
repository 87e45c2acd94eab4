// Checks which steps a graph is lowered to, and that the simulated GPU agrees with the reference evaluator.
#include "backends/cuda/plan.h"
#include "base/text.h"
#include "ir/array.h"
#include "passes/lower/prepare_weights.h"
#include "passes/pipeline.h"
#include "support/graphs.h"
#include "support/random_graph.h"

namespace lowbeam::testing {
namespace {

using ir::Array;

const CompileOptions kGpu = {.device = "cuda"};

cuda::Plan plan_of(const Graph& graph) {
  return cuda::make_plan(passes::optimize_and_prepare(graph, cuda::target()).main);
}

void expect_steps(const Graph& graph, const std::string& steps, double tolerance = 2e-2) {
  EXPECT_EQ(join(plan_of(graph).infos, [](const plan::StepInfo& step) { return step.kernel; }), steps);
  EXPECT_TRUE(engine_agrees(graph, {{2, 7}, {1, 1}, {0, 3}, {3, 0}, {1, 16}}, tolerance, kGpu));
}

Array token_input(Builder& b, int64_t width, const std::string& name = "x", DType dtype = kF16) {
  return {b, b.input(name, {dtype, {batch(), length(), width}})};
}

Array layer(Array x, const std::string& name, int64_t width) {
  Builder& b = x.builder();
  const Value weight = b.transpose(b.weight(name, {x.dtype(), {width, x.size(-1)}}));
  return {b, b.emit(ir::Linear{}, {x, weight, b.weight(name + ".bias", {x.dtype(), {width}})})};
}

TEST(CudaPlan, AMatMulFusesItsBiasAndAGeluOrAResidual) {
  expect_steps(build([](Builder& b) {
                 const Array x = token_input(b, 8);
                 const Array hidden(b, b.emit(ir::Gelu{true}, {layer(x, "up", 24)}));
                 return std::vector<Value>{x + layer(hidden, "down", 8)};
               }),
               "linear+gelu, linear+add");
}

TEST(CudaPlan, AResidualAfterAMatMulFusesIntoTheNorm) {
  expect_steps(build([](Builder& b) {
                 const Array x = token_input(b, 24, "x", kF32);
                 return std::vector<Value>{b.emit(ir::Norm{true, 1e-5}, {x + layer(x, "w", 24)})};
               }),
               "linear, add+norm", 1e-4);
}

TEST(CudaPlan, ANormAndARotaryEmbeddingAreOneKernel) {
  for (const int64_t span : {1, 2, 6, 24}) {
    const Graph graph = build([&](Builder& b) {
      const Array x(b, b.emit(ir::Norm{false, 1e-6}, {token_input(b, 48)}));
      const Array pairs = span == 24 ? x : x.regroup(2, 1, {24 / span, 2 * span});
      const Array rotated = ir::concat({-pairs.slice(-1, span, span), pairs.slice(-1, 0, span)}, -1).reshape(x.shape());
      return std::vector<Value>{x * token_input(b, 48, "cos") + rotated};
    });
    const cuda::Plan plan = plan_of(graph);
    ASSERT_EQ(plan.infos.size(), 1) << span;
    EXPECT_NE(plan.infos[0].kernel.find("rotate_half"), std::string::npos);
    EXPECT_TRUE(engine_agrees(graph, {{2, 7}}, 1e-2, kGpu));
  }
}

TEST(CudaPlan, LayersShareTheirKernels) {
  const auto sources_of = [](int layers) {
    return plan_of(build([&](Builder& b) {
             Array x = token_input(b, 64);
             for (int i = 0; i < layers; ++i) x = x.sibling(b.emit(ir::Softmax{}, {layer(x, std::to_string(i), 64)}));
             return std::vector<Value>{x};
           }))
        .sources;
  };
  EXPECT_EQ(sources_of(5).size(), sources_of(1).size());
  EXPECT_NE(sources_of(1).back().text.find("load<8>"), std::string::npos);
}

TEST(CudaPlan, DynamicRowsHaveVectorizedAndLongVariants) {
  const Expr columns = Expr::symbol("columns", {0, sym::kUnbounded});
  const Graph graph = build([&](Builder& b) {
    const Array x(b, b.input("x", {kF32, {batch(), columns}}));
    return std::vector<Value>{b.emit(ir::Softmax{}, {x}), x.max({1}), x.scan(ReduceKind::kMax, 1), x.argsort(1, true)};
  });
  EXPECT_TRUE(engine_agrees(graph, {{3, 64}, {2, 67}, {1, 4100}, {1, 4099}, {9, 1}}, 1e-5, kGpu));
}

TEST(CudaPlan, SharedHeadsAndMasksAreReadWithoutCopies) {
  expect_steps(build([](Builder& b) {
                 const auto heads = [&](const std::string& name, int64_t count) {
                   return token_input(b, count * 8, name).regroup(2, 1, {count, 8}).transpose(1, 2);
                 };
                 const Array q = heads("q", 6);
                 const Array k = heads("k", 2).unsqueeze(2).broadcast({batch(), 2, 3, length(), 8}).merge(1, 2);
                 const Array mask = Array(b, b.input("mask", {kBool, {batch(), 1, length(), length()}}))
                                        .broadcast({batch(), 6, length(), length()});
                 const Array once(b, b.emit(ir::Attention{.scale = 0.3, .causal = true}, {q, k, k, mask}));
                 return std::vector<Value>{b.emit(ir::Attention{.scale = 0.3, .causal = true}, {once, k, k, mask})};
               }),
               // Each layer starts with the kernel for a single token.
               "attention, flash_attention, attention, flash_attention");
}

/// `make test-full` asks for more graphs.
void expect_random_graphs_agree(DType floats, int steps, double tolerance) {
  const char* requested = std::getenv("LOWBEAM_RANDOM_GRAPHS");
  for (int seed = 0; seed < (requested == nullptr ? 100 : std::stoi(requested)) / 10; ++seed) {
    Random random(seed);
    const Graph graph = random_graph(random, floats, steps);
    ASSERT_TRUE(engine_agrees(graph, {{2, 7}, {1, 1}, {0, 3}, {3, 0}, {4, 8}, {2, 7}}, tolerance, kGpu))
        << "with seed " << seed;
  }
}

TEST(CudaRandomGraph, Float32AgreesWithTheReference) { expect_random_graphs_agree(kF32, 12, 1e-4); }
TEST(CudaRandomGraph, Float16AgreesWithTheReference) { expect_random_graphs_agree(kF16, 5, 1e-2); }
TEST(CudaRandomGraph, BFloat16AgreesWithTheReference) { expect_random_graphs_agree(kBF16, 5, 6e-2); }
TEST(CudaRandomGraph, Float64AgreesWithTheReference) { expect_random_graphs_agree(kF64, 12, 1e-11); }

}  // namespace
}  // namespace lowbeam::testing
