// Faults are planted in a pass and in a kernel. Those of the importer and of the ONNX emitter are planted from Python.
#include <filesystem>

#include "backends/cpu/session.h"
#include "backends/cpu/target.h"
#include "backends/cpu/threads/thread_pool.h"
#include "backends/cpu/weights/packed_weights.h"
#include "ir/array.h"
#include "ir/signature.h"
#include "passes/lower/prepare_weights.h"
#include "passes/match.h"
#include "reference/evaluate.h"
#include "support/graphs.h"
#include "tools/check/checker.h"

namespace lowbeam::testing {
namespace {

using ir::Array;

/// Three blocks. The second has a wider layer, and the third a norm that is written out.
Model blocks() {
  const Graph graph = build([](Builder& b) {
    Array x(b, b.input("x", {kF32, {length(), 12}}));
    for (int block = 0; block < 3; ++block) {
      const std::string module = "blocks." + std::to_string(block);
      const auto at = [&](const char* op, int line) { b.set_origin({op, module, "model.py:" + std::to_string(line)}); };
      at("aten.linear.default", 10);
      const Array hidden = x.sibling(linear(b, x, module + ".up", block == 1 ? 13 : 12));
      at("aten.tanh.default", 11);
      const Array gated = tanh(hidden);
      at("aten.linear.default", 12);
      x = x + x.sibling(linear(b, gated, module + ".down"));
      at("aten.mul.Tensor", 13);
      if (block == 2) x = x * rsqrt((x * x).mean({1}) + 0.5);
    }
    return std::vector<Value>{x};
  });
  Random random(0);
  return {graph, random_weights(random, graph), "", random_inputs(random, graph, {4})};
}

/// The CPU engine, with these passes, and with its plan changed by `tamper`.
check::BackendUnderTest backend_with(const std::vector<passes::Pass>& passes,
                                     const std::function<void(cpu::Plan&)>& tamper) {
  const auto build = [=](const Model& model) -> check::Runner {
    return [=](std::span<const Tensor> inputs) {
      Graph graph = model.graph;
      for (const passes::Pass& pass : passes) graph = pass(graph);
      const passes::PreparedGraph parts = passes::prepare_weights(graph);
      const std::vector<Tensor> prepared = reference::evaluate(parts.preparation, {}, model.weights);
      cpu::Plan plan = cpu::make_plan(parts.main);
      tamper(plan);
      cpu::ThreadPool thread_pool(1);
      cpu::PoolHandle pool(thread_pool);
      cpu::Weights weights(
          plan, [&](const ir::Weight& weight) { return prepared[passes::prepared_index(weight)]; }, pool);
      return cpu::Session(plan).run(weights, pool, {inputs, ir::Signature(graph).bind(inputs)});
    };
  };
  return {"cpu", passes, build};
}

Compilation for_cpu(const Model& model) { return compile(model, {}, target_named("cpu")); }

check::Report checked(const Model& model, const check::BackendUnderTest& backend) {
  check::Checker checker(model, for_cpu(model), backend, model.sample_inputs);
  for (const std::vector<Tensor>& inputs : checker.calls({})) checker.check(inputs);
  return checker.report;
}

/// The reproducer, read back from its file, shows the fault to this backend and not to a sound one.
void expect_reproduces(const check::Finding& finding, const check::BackendUnderTest& backend) {
  const std::string path = ::testing::TempDir() + "lowbeam " + finding.stage + ".lbe";
  finding.reproducer.value().save(path, {.keeps_example = true});
  const Model part = Model::load(path);
  std::filesystem::remove(path);
  EXPECT_EQ(checked(part, backend).findings.at(0).stage, finding.stage);
  EXPECT_TRUE(checked(part, check::BackendUnderTest::engine(for_cpu(part))).passed());
}

TEST(Check, PassesACorrectEngineAtTheEndsOfTheRangeAndAtOddSizes) {
  const check::Report report = checked(blocks(), check::BackendUnderTest::engine(for_cpu(blocks())));
  std::string sizes;
  for (const check::Trial& trial : report.trials) sizes += trial.sizes.substr(trial.sizes.find('=') + 1);
  EXPECT_TRUE(report.passed());
  EXPECT_EQ(sizes, " 1 3 4 5 7 17 33 512");
}

TEST(Check, SizesRespectRequirementsAndTheBudget) {
  const Graph graph = build([](Builder& b) {
    b.require(sym::equal(sym::mod(length(), 8), 0));
    b.require(sym::less_equal(batch(), length()));
    return std::vector{b.unary(UnaryKind::kNeg, b.input("x", {kF32, {batch(), length()}}))};
  });
  Random random(0);
  int64_t longest = 0;
  for (const sym::Bindings& sizes :
       check::choose_sizes(graph, ir::Signature(graph).bind(random_inputs(random, graph, {2, 16})), {.bytes = 6400})) {
    EXPECT_NO_THROW(ir::Signature(graph).bind(check::resized(graph, {}, sizes)));
    longest = std::max(longest, sizes.evaluate(length()));
  }
  EXPECT_EQ(longest, 96);  // an input and an output of 4 bytes each, in an eighth of the budget
}

TEST(Check, FindsAFaultInAPass) {
  const passes::Rule wrong = [](passes::Rewriter& b, Value node) {
    if (!node.is(BinaryKind::kMul) || !passes::unbroadcast(node.input(1)).is(UnaryKind::kRsqrt)) return Value();
    return b.div(node.input(0), b.broadcast(passes::unbroadcast(node.input(1)).input(), node.shape()));  // no root
  };
  std::vector<passes::Pass> passes = passes::pipeline(cpu::target());
  passes::Pass& raising = *std::ranges::find(passes, "raise_norms", &passes::Pass::name);
  raising.apply = [&wrong, sound = raising.apply](const Graph& graph) {
    return sound(passes::rewrite_once(graph, {&wrong, 1}));
  };
  const check::BackendUnderTest backend = backend_with(passes, [](cpu::Plan& /*plan*/) {});

  const check::Finding finding = checked(blocks(), backend).findings.at(0);
  EXPECT_EQ(finding.stage, "pass raise_norms");
  EXPECT_EQ(finding.origin, (ir::Origin{"aten.mul.Tensor", "blocks.2", "model.py:13"}));
  EXPECT_EQ(finding.reproducer_nodes, 2);
  expect_reproduces(finding, backend);
}

TEST(Check, FindsAFaultInAKernelAtOneOddSize) {
  static cpu::PanelKernel sound = nullptr;
  const check::BackendUnderTest backend = backend_with(passes::pipeline(cpu::target()), [](cpu::Plan& plan) {
    sound = std::exchange(plan.kernels.multiply_few_rows[kF32], [](const cpu::PanelMatMul& given) {
      cpu::PanelMatMul product = given;
      if (product.rows == 7 && product.depth == 13) --product.depth;
      sound(product);
    });
  });
  const check::Report report = checked(blocks(), backend);
  const check::Finding& finding = report.findings.at(0);
  EXPECT_EQ(std::ranges::count(report.trials, "differs", &check::Trial::outcome), 1);
  EXPECT_EQ(finding.stage, "cpu");
  EXPECT_EQ(finding.sizes, "length = 7");
  EXPECT_EQ(finding.origin, (ir::Origin{"aten.linear.default", "blocks.1", "model.py:12"}));
  EXPECT_EQ(finding.reproducer_nodes, 1);
  expect_reproduces(finding, backend);
}

}  // namespace
}  // namespace lowbeam::testing
