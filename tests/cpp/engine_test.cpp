// What random graphs are too small or too well-behaved to reach.
#include "engine/engine.h"

#include "support/graphs.h"

namespace lowbeam::testing {
namespace {

TEST(Engine, SplitsLargeStepsBetweenManyThreads) {
  const Graph graph = build([](Builder& b) {
    const Value x = b.input("x", {kF32, {batch(), length(), 24}});
    const Value gate = b.broadcast(b.input("gate", {kF32, {batch(), 1, 70}}), {batch(), length(), 70});
    const Value gated = b.mul(b.matmul(x, b.weight("w", {kF32, {24, 70}})), gate);
    const Value flat = b.reshape(b.unary(UnaryKind::kAbs, gated), {70 * batch() * length()});
    return std::vector{b.emit(ir::Attention{.scale = 0.1, .causal = true}, {x, x, x}),
                       b.emit(ir::Softmax{}, {x}),
                       b.transpose(gated),
                       b.add(flat, 1.0),
                       b.reduce(ReduceKind::kSum, flat, {0}),
                       b.matmul(b.transpose(x), gated)};
  });
  for (const int threads : {1, 2, 16}) EXPECT_TRUE(engine_agrees(graph, {{2, 401}}, 2e-5, threads));
}

TEST(Engine, SplitsConvolutionsAndExpertsBetweenManyThreads) {
  const Graph graph = build([](Builder& b) {
    const Value x = b.input("x", {kF32, {batch(), 12, length() + 9, 23}});
    const auto convolve = [&](int64_t filters, int groups) {
      const Value weight = b.weight(std::to_string(filters), {kF32, {filters, 12 / groups, 3, 4}});
      return b.emit(ir::Convolution{{{2, 1}, {1, 2}, {1, 3}, {0, 2}}, groups}, {x, weight});
    };
    const Value rows = b.reshape(x, {12 * batch() * (length() + 9), 23});
    const Value ends = b.mul(b.mul(b.iota({4}), b.iota({4})), b.size_like(b.iota({4}), batch() * length()));
    return std::vector{convolve(300, 1), convolve(12, 12), convolve(18, 3),
                       b.emit(ir::GroupedMatMul{}, {rows, b.weight("experts", {kF32, {4, 23, 290}}), ends})};
  });
  for (const int threads : {1, 16}) EXPECT_TRUE(engine_agrees(graph, {{2, 17}, {1, 0}}, 2e-5, threads));
}

TEST(Engine, RoundsInsideFusedChains) {
  const Graph graph = build([](Builder& b) {
    const Value x = b.input("x", {kF32, {3}});
    const Value half = b.cast(x, kF16);
    const Value bytes = b.cast(b.cast(x, kI32), kI8);
    return std::vector{b.sub(x, b.cast(half, kF32)), b.sub(b.add(half, 1.0), half), b.cast(b.mul(bytes, 100.0), kI64)};
  });
  const std::vector<Tensor> outputs =
      Engine(Model{graph, {}, "", {}}).run(std::vector{tensor_of(kF32, {3, 4099, -2}, {3})});
  EXPECT_EQ(values_of(outputs[0]), (std::vector<double>{0, -1, 0}));
  EXPECT_EQ(values_of(outputs[1]), (std::vector<double>{1, 0, 1}));
  EXPECT_EQ(values_of(outputs[2]), (std::vector<double>{44, 44, 56}));
}

TEST(Engine, ReportsBadDataAndStaysUsable) {
  const Graph graph = build([](Builder& b) {
    const Value ids = b.input("ids", {kI64, {length()}});
    b.set_origin({"aten.embedding.default", "embed", "model.py:3"});
    const Value picked = b.gather(b.iota({10}), {ids}, false);
    b.set_origin({"aten.div.Tensor_mode", "", "model.py:4"});
    return std::vector{b.div(b.constant_like(picked, 12), picked)};
  });
  Engine engine(Model{graph, {}, "", {}});
  const auto run = [&](double id) { return engine.run(std::vector{tensor_of(kI64, {1, id}, {2})}); };
  EXPECT_EQ(error_from([&] { run(10); }),
            "aten.embedding.default (model.py:3, in embed): index 10 is out of range for an axis of size 10; it must "
            "be from 0 to 9");
  EXPECT_EQ(error_from([&] { run(0); }), "aten.div.Tensor_mode (model.py:4): an integer is divided by zero");
  EXPECT_EQ(values_of(run(5)[0]), (std::vector<double>{12, 2}));
}

TEST(Engine, ALargeOutputsMemoryIsReusedOnlyAfterItIsDropped) {
  const Graph graph = build([](Builder& b) { return std::vector{b.add(b.input("x", {kF32, {1 << 20}}), 1.0)}; });
  Engine engine(Model{graph, {}, "", {}});
  const auto call = [&](double x) { return engine.run(std::vector{Tensor::filled({kF32, x}, {1 << 20})})[0]; };
  const Tensor kept = call(1).sliced(0, 5, 1);
  const void* dropped = call(2).data<void>();
  const Tensor again = call(3);
  const Tensor further = call(4);
  EXPECT_EQ(again.data<void>(), dropped);
  EXPECT_EQ((std::vector{kept.at(0).to_double(), again.at(5).to_double(), further.at(5).to_double()}),
            (std::vector{2.0, 4.0, 5.0}));
}

}  // namespace
}  // namespace lowbeam::testing
