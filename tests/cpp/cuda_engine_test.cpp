// Streams, graphs, memory and refusals, on the simulated GPU.
#include "backends/cuda/nvidia/library.h"
#include "backends/cuda/runtime/transfer.h"
#include "base/error.h"
#include "engine/engine.h"
#include "ir/array.h"
#include "model/gpu.h"
#include "reference/evaluate.h"
#include "support/graphs.h"

namespace lowbeam::testing {
namespace {

using ir::Array;

int64_t& counter(const char* name) {
  static const cuda::Library simulator("libcuda.so.1", "");
  return *reinterpret_cast<int64_t* (*)(const char*)>(simulator.function("simulated_counter"))(name);
}

class CudaEngine : public ::testing::Test {
 protected:
  static Graph layers() {
    return build([](Builder& b) {
      Value x = b.input("x", {kF32, {batch(), length(), 12}});
      for (int i = 0; i < 4; ++i) x = b.emit(ir::Softmax{}, {linear(b, x, std::to_string(i))});
      return std::vector{x};
    });
  }

  Model model_of(const Graph& graph) { return {graph, random_weights(random, graph), "", {}}; }

  Tensor on_gpu(const Tensor& tensor, cuda::Stream stream = {}) {
    Tensor copy = cuda::tensor_on(gpu, stream, tensor.dtype(), tensor.shape());
    cuda::copy(gpu, stream, copy, tensor);
    return copy;
  }

  Tensor on_host(const Tensor& tensor, cuda::Stream stream = {}) {
    Tensor copy = Tensor::uninitialized(tensor.dtype(), tensor.shape());
    cuda::copy(gpu, stream, copy, tensor);
    return copy;
  }

  void expect_right(Engine& engine, const Model& model, const Extents& sizes) {
    const std::vector<Tensor> inputs = random_inputs(random, model.graph, sizes);
    EXPECT_TRUE(are_close(engine.run(inputs), reference::evaluate(model.graph, inputs, model.weights), 1e-4));
  }

  static std::string refusal(const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      return error.what();
    }
    return "none";
  }

  Random random{1};
  cuda::Gpu& gpu = cuda::Gpu::numbered(0);
  const cuda::Gpu::Current current{gpu};
};

TEST_F(CudaEngine, RepeatedSizesReplayAGraph) {
  const Model model = model_of(layers());
  Engine engine(model, {.device = "cuda"});
  for (int call = 0; call < 2; ++call) expect_right(engine, model, {2, 3});
  counter("launches") = counter("matmuls") = counter("replays") = 0;
  expect_right(engine, model, {2, 3});
  EXPECT_EQ((Extents{counter("matmuls"), counter("replays"), counter("launches")}),
            (Extents{0, 1, 1}));  // only the output moves

  expect_right(engine, model, {9, 9});  // the arena moves
  expect_right(engine, model, {2, 3});
}

TEST_F(CudaEngine, AnInputIsPartOfAGraphUntilItMoves) {
  const Model model = model_of(layers());
  Engine engine(model, {.device = "cuda"});
  const Tensor fixed = on_gpu(random_inputs(random, model.graph, {2, 3})[0]);
  for (int call = 0; call < 6; ++call) {
    const std::vector inputs = random_inputs(random, model.graph, {2, 3});
    cuda::copy(gpu, {}, fixed, inputs[0]);
    counter("matmuls") = 0;
    const std::vector<Tensor> outputs = engine.run(std::vector{call == 3 ? on_gpu(inputs[0]) : fixed});
    EXPECT_TRUE(are_close(outputs, reference::evaluate(model.graph, inputs, model.weights), 1e-4));
    EXPECT_EQ(counter("matmuls"), (Extents{4, 4, 0, 4, 1, 1})[call]);
  }
}

TEST_F(CudaEngine, TheGraphCacheIsBoundedAndAllMemoryIsFreed) {
  const int64_t bytes = counter("bytes");
  {
    const Model model = model_of(layers());
    Engine engine(model, {.device = "cuda"});
    for (int64_t size = 70; size > 0; --size) {
      for (int call = 0; call < 2; ++call) expect_right(engine, model, {1, size});
    }
    EXPECT_EQ(counter("graphs"), 64);
  }
  EXPECT_EQ((Extents{counter("graphs"), counter("bytes")}), (Extents{0, bytes}));
}

TEST_F(CudaEngine, CallsOnTwoStreamsAreSerialized) {
  const Model model = model_of(build([](Builder& b) {
    const Value x = b.input("x", {kF32, {4}});
    const Value total = b.emit(ir::Input{"total", x.type(), true});
    return std::vector{b.add(x, total), b.add(b.mul(total, 2.0), x)};
  }));
  Engine engine(model, {.device = "cuda"});
  const std::vector inputs = {on_gpu(Tensor::filled({kF32, 1}, {4})), on_gpu(Tensor::filled({kF32, 0}, {4}))};
  cuda::wait_for({});
  const std::array<cuda::OwnStream, 2> streams;
  Tensor last;
  for (int call = 0; call < 4; ++call)
    last = engine.run(inputs, {static_cast<uintptr_t>(streams[call % 2].get()), true})[0];
  EXPECT_EQ(last.bytes().gpu(), 0);
  EXPECT_EQ(on_host(last, streams[1].get()).at(3).to_double(), 1 + 7);
}

TEST_F(CudaEngine, TensorsOnTheGpuMayHaveAnyStridesAndOffset) {
  const Model model = model_of(build([](Builder& b) {
    const Value x = b.emit(ir::Input{"x", {kF32, {4, 4}}, true});
    return std::vector{b.unary(UnaryKind::kExp, x), b.mul(x, 3.0)};
  }));
  Engine engine(model, {.device = "cuda"});
  for (const Extents& strides : {Extents{4, 1}, Extents{1, 5}}) {
    const Tensor host = random_tensor(random, kF32, {24});
    const Tensor whole = on_gpu(host);
    const std::vector<Tensor> expected =
        reference::evaluate(model.graph, std::vector{host.view({4, 4}, strides, 1)}, {});
    const Tensor result = engine.run(std::vector{whole.view({4, 4}, strides, 1)})[0];
    EXPECT_TRUE(are_close(std::vector{result, on_host(whole).view({4, 4}, strides, 1)}, expected, 1e-6));
  }
  EXPECT_EQ(refusal([&] {
              Engine(model).run(std::vector{on_gpu(random_tensor(random, kF32, {4, 4}))});
            }),
            "input 'x' is on cuda:0, but the engine runs on cpu; move it there");
}

TEST_F(CudaEngine, RunningOutOfMemoryLeavesItUsable) {
  for (const bool is_in_arena : {false, true}) {
    const Model model = model_of(build([&](Builder& b) {
      const Array x(b, b.input("x", {kF32, {Expr::symbol("n", {0, sym::kUnbounded}), 4}}));
      const Array square = matmul(x, x.transpose());
      return std::vector<Value>{is_in_arena ? matmul(square, x) : square};
    }));
    Engine engine(model, {.device = "cuda"});
    for (int call = 0; call < 2; ++call) {
      expect_right(engine, model, {5});
      const std::string message = refusal([&] { engine.run(random_inputs(random, model.graph, {30000})); });
      EXPECT_TRUE(message.starts_with("out of memory on cuda:0: 3.")) << message;
    }
    expect_right(engine, model, {5});
  }
}

TEST_F(CudaEngine, FallsBackToDefinitionsWhenTheLibrariesRefuse) {
  const Graph graph = build([](Builder& b) {
    const Array x(b, b.input("x", {kF16, {batch(), 8, length(), 8}}));
    const ir::Sliding window = {{1, 1}, {1, 1}, {1, 1}, {1, 1}};
    const Array y(b, b.emit(ir::Convolution{window, 2}, {x * 0.1, b.weight("filters", {kF16, {8, 4, 3, 3}})}));
    const Array z(b, b.emit(ir::Attention{.scale = 0.3, .causal = true}, {y, x, x}));
    return std::vector<Value>{
        x + Array(b, b.emit(ir::Linear{}, {z, b.weight("w", {kF16, {8, 8}}), b.weight("b", {kF16, {8}})}))};
  });
  for (const int64_t refusals : {1, 0}) {
    counter("refusals") = refusals;
    counter("matmuls") = counter("cudnn calls") = 0;
    EXPECT_TRUE(engine_agrees(graph, {{2, 5}, {2, 5}}, 2e-2, CompileOptions{.device = "cuda"}));
    EXPECT_EQ(counter("matmuls") == 0, refusals == 1);
    EXPECT_EQ(counter("cudnn calls") == 0, refusals == 1);
  }
}

TEST_F(CudaEngine, RunsOnAGpuWithoutMemoryPools) {
  const Model model = model_of(layers());
  Engine engine(model, {.device = "cuda:1"});
  for (int call = 0; call < 3; ++call) expect_right(engine, model, {2, 3});
}

TEST_F(CudaEngine, Tf32IsOnlyOnRequest) {
  const Model model = model_of(layers());
  for (const bool allows_tf32 : {false, true}) {
    counter("tf32") = 0;
    Engine engine(model, {.device = "cuda", .tf32 = allows_tf32});
    expect_right(engine, model, {1, 2});
    EXPECT_EQ(counter("tf32") > 0, allows_tf32);
  }
}

}  // namespace
}  // namespace lowbeam::testing
