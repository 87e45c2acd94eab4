// Many callers at one engine. `make test-full` also runs these under ThreadSanitizer.
#include <algorithm>
#include <atomic>
#include <thread>

#include "engine/engine.h"
#include "ir/text.h"
#include "support/graphs.h"

namespace lowbeam::testing {
namespace {

Model two_layers(Random& random) {
  const Graph graph = build([](Builder& b) {
    const Value x = b.input("x", {kF32, {length(), 24}});
    return std::vector{linear(b, b.emit(ir::Softmax{}, {linear(b, x, "first", 150)}), "second", 70)};
  });
  Model model{graph, random_weights(random, graph), "", {}};
  for (const auto& [name, tensor] : model.weights) model.weight_names.emplace(name, name);
  return model;
}

/// It adds its input to a buffer, and gives the sum.
Model counting_model() {
  const Graph graph = ir::parse(
      "%0: int64[3] = input(name=\"x\")\n"
      "%1: int64[3] = input(name=\"b_sum\", written=true, buffer=\"sum\")\n"
      "%2: int64[3] = add(%0, %1)\n"
      "return(%2, %2)\n");
  return {graph, {{"sum", tensor_of(kI64, {0, 10, 20}, {3})}}, "", {}};
}

void on_threads(int count, const auto& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

TEST(Callers, GetTheSingleThreadedAnswers) {
  Random random(1);
  const Model model = two_layers(random);
  std::vector<std::vector<Tensor>> inputs;
  std::vector<std::vector<double>> expected;
  Engine alone(model, {.threads = 1});
  for (const int64_t size : {0, 1, 7, 64, 301}) {
    expected.push_back(values_of(alone.run(inputs.emplace_back(random_inputs(random, model.graph, {size})))[0]));
  }
  for (const CompileOptions& options : {CompileOptions{.threads = 1}, CompileOptions{.threads = 4},
                                        CompileOptions{.threads = 2, .memory_limit = 1 << 20}}) {
    Engine engine(model, options);
    on_threads(6, [&](int caller) {
      for (size_t call = 0; call < 40; ++call) {
        const size_t which = (call * (caller + 1)) % inputs.size();
        ASSERT_EQ(values_of(engine.run(inputs[which])[0]), expected[which]);
      }
    });
  }
}

TEST(Callers, SeeWeightUpdatesAtomically) {
  Random random(1);
  const std::array models = {two_layers(random), two_layers(random)};
  const std::vector<Tensor> inputs = random_inputs(random, models[0].graph, {33});
  const std::array expected = {values_of(Engine(models[0]).run(inputs)[0]),
                               values_of(Engine(models[1]).run(inputs)[0])};
  for (const std::optional<int64_t> limit : {std::optional<int64_t>(), std::optional<int64_t>(1 << 20)}) {
    Engine engine(models[0], {.threads = 3, .memory_limit = limit});
    std::atomic<bool> is_done = false;
    on_threads(4, [&](int caller) {
      while (caller > 0 && !is_done) ASSERT_EQ(std::ranges::count(expected, values_of(engine.run(inputs)[0])), 1);
      for (size_t round = 1; caller == 0 && round < 40; ++round) {
        std::vector<NamedTensor> given;
        for (const auto& [name, tensor] : models[round % 2].weights) given.push_back({name, tensor});
        engine.update_weights({given});
        EXPECT_EQ(values_of(engine.run(inputs)[0]), expected[round % 2]);
      }
      is_done = true;
    });
  }
}

TEST(Callers, SessionsHaveTheirOwnStateAndSharedStateLosesNoWrite) {
  Engine engine(counting_model(), {.threads = 2});
  const std::vector ones = {tensor_of(kI64, {1, 1, 1}, {3})};
  on_threads(5, [&](int /*caller*/) {
    const std::unique_ptr<Engine> session = engine.new_session();
    for (int call = 1; call <= 100; ++call) {
      ASSERT_EQ(session->run(ones)[0].at(1).to_integer(), call + 10);
      engine.run(ones);
    }
  });
  EXPECT_EQ(values_of(engine.state()[0].tensor), (std::vector<double>{500, 510, 520}));
}

TEST(Callers, CanCancelAWaitButCannotReenterTheEngine) {
  Engine engine(counting_model());
  const std::vector ones = {tensor_of(kI64, {1, 1, 1}, {3})};
  const auto during_the_call = [&](size_t /*output*/, DType /*dtype*/, const Extents& /*shape*/) {
    on_threads(
        1, [&](int /*caller*/) { EXPECT_THROW(engine.run(ones, {.should_stop = [] { return true; }}), Interrupted); });
    EXPECT_TRUE(
        error_from([&] { engine.run(ones); }).starts_with("the engine is used from within one of its own calls"));
    return std::nullopt;
  };
  engine.run(ones, {.placer = during_the_call});
  EXPECT_EQ(values_of(engine.state()[0].tensor), (std::vector<double>{1, 11, 21}));
}

}  // namespace
}  // namespace lowbeam::testing
