#include "backends/cpu/weights/preparation.h"

#include <algorithm>

#include "backends/cpu/session.h"
#include "backends/cpu/target.h"
#include "backends/cpu/threads/thread_pool.h"
#include "backends/cpu/weights/packed_weights.h"
#include "ir/signature.h"
#include "passes/lower/prepare_weights.h"
#include "passes/pipeline.h"
#include "reference/evaluate.h"

namespace lowbeam::cpu {
namespace {

using ir::Value;
using passes::with_outputs_where;

void run_legal(const ir::Graph& graph, const ir::Weights& originals, std::span<const std::vector<Tensor>> calls,
               int threads, FunctionRef<void(std::span<const Tensor>)> take) {
  const passes::PreparedGraph parts = passes::prepare_weights(graph, passes::Folding::kLight);
  const std::vector<Tensor> prepared = reference::evaluate(parts.preparation, {}, originals);
  const Plan plan = make_plan(parts.main);
  ThreadPool thread_pool(threads);
  PoolHandle pool(thread_pool);
  Weights weights(
      plan, [&](const ir::Weight& weight) { return prepared[passes::prepared_index(weight)]; }, pool);
  const ir::Signature signature(graph);
  Session session(plan);
  for (const std::vector<Tensor>& inputs : calls) take(session.run(weights, pool, {inputs, signature.bind(inputs)}));
}

std::vector<Tensor> run_once(const ir::Graph& graph, const ir::Weights& originals, std::span<const Tensor> inputs,
                             int threads) {
  const std::vector<Tensor> call(inputs.begin(), inputs.end());
  std::vector<Tensor> results;
  run_legal(graph, originals, {&call, 1}, threads,
            [&](std::span<const Tensor> outputs) { results.assign(outputs.begin(), outputs.end()); });
  return results;
}

}  // namespace

std::vector<Tensor> run_preparation(const ir::Graph& preparation, const ir::Weights& weights, int threads) {
  if (std::ranges::none_of(preparation.nodes, passes::is_heavy)) return reference::evaluate(preparation, {}, weights);
  ir::PerValue<bool> is_heavy(preparation);
  for (const Value node : preparation.nodes) {
    is_heavy[node] = passes::is_heavy(node) ||
                     std::ranges::any_of(node.inputs(), [&](Value input) -> bool { return is_heavy[input]; });
  }
  const std::vector<Tensor> heavy = run_once(
      with_outputs_where(preparation, [&](Value output) -> bool { return is_heavy[output]; }), weights, {}, threads);
  const std::vector<Tensor> light = reference::evaluate(
      with_outputs_where(preparation, [&](Value output) { return !is_heavy[output]; }), {}, weights);

  std::vector<Tensor> outputs;
  outputs.reserve(preparation.outputs.size());
  auto next_heavy = heavy.begin();
  auto next_light = light.begin();
  for (const Value output : preparation.outputs) outputs.push_back(*(is_heavy[output] ? next_heavy : next_light)++);
  return outputs;
}

std::vector<Tensor> compute(const ir::Graph& graph, std::span<const Tensor> inputs, int threads) {
  return run_once(passes::optimize(graph, target()), {}, inputs, threads);
}

void compute_each(const ir::Graph& graph, const ir::Weights& weights, std::span<const std::vector<Tensor>> calls,
                  int threads, FunctionRef<void(std::span<const Tensor>)> take) {
  run_legal(passes::optimize(graph, target()), weights, calls, threads, take);
}

}  // namespace lowbeam::cpu
