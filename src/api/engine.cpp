#include "api/engine.h"

#include <map>
#include <mutex>

#include "base/error.h"
#include "cpu/runtime/processors.h"
#include "cpu/session.h"
#include "cpu/target.h"
#include "formats/engine_file.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "passes/prepare_weights.h"
#include "reference/evaluate.h"

namespace lowbeam {
namespace {

int checked_thread_count(std::optional<int> requested) {
  constexpr int kMaxThreads = 1024;
  if (!requested) return std::min(cpu::usable_processors(), kMaxThreads);
  if (*requested < 1 || *requested > kMaxThreads) {
    fail("the number of threads must be from 1 to {}, not {}", kMaxThreads, *requested);
  }
  return *requested;
}

}  // namespace

class Engine::Compiled {
 public:
  Compiled(const Model& model, int threads, const passes::PreparedGraph& prepared)
      : signature(prepared.main),
        calling_convention(model.calling_convention),
        plan(cpu::make_plan(prepared.main)),
        session(plan, threads),
        imported_(model.graph),
        preparation_(prepared.preparation),
        weights_(load_weights(model)) {
    for (const Tensor& sample : model.sample_inputs) sample_inputs_.push_back(sample.copy());
    for (size_t i = 0; i < plan.weights.size(); ++i) {
      if (const auto name = passes::rearranged_weight(preparation_of(i))) recoverable_.emplace(*name, i);
    }
    for (const auto& [name, tensor] : model.weights) {
      if (!recoverable_.contains(name)) kept_.emplace(name, cpu::owned_copy(tensor, session.pool()));
    }
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs, const sym::Bindings& sizes,
                          std::span<double> step_seconds = {}) {
    const std::lock_guard lock(mutex_);
    return session.run(weights_, inputs, sizes, step_seconds);
  }

  void save(const std::string& path) const {
    std::vector<formats::PendingTensor> pending;
    for (const ir::Value node : imported_.nodes) {
      const auto* weight = node.as<ir::Weight>();
      if (weight == nullptr) continue;
      pending.push_back({weight->name, node.dtype(), ir::static_sizes(node.shape()),
                         [this, weight] { return original(weight->name); }});
    }
    formats::write_engine_file(path, {ir::print(imported_), calling_convention, sample_inputs_}, std::move(pending));
  }

  const ir::Signature signature;
  const std::string calling_convention;
  const cpu::Plan plan;
  cpu::Session session;

 private:
  cpu::Weights load_weights(const Model& model) {
    const std::vector<Tensor> prepared = reference::evaluate(preparation_, {}, model.weights);
    return {plan, [&](const ir::Weight& weight) { return prepared[passes::prepared_index(weight)]; }, session.pool()};
  }

  /// How one of the plan's weights is made from the originals.
  ir::Value preparation_of(size_t index) const {
    return preparation_.outputs[passes::prepared_index(plan.weights[index].weight)];
  }

  Tensor original(const std::string& name) const {
    if (kept_.contains(name)) return kept_.at(name);
    const size_t index = recoverable_.at(name);
    return passes::restore_original(preparation_of(index), weights_.read_back(index));
  }

  ir::Graph imported_;
  ir::Graph preparation_;
  cpu::Weights weights_;
  /// Each original weight is either one of the plan's, rearranged, or kept as it came.
  std::map<std::string, size_t> recoverable_;
  ir::Weights kept_;
  std::vector<Tensor> sample_inputs_;
  std::mutex mutex_;
};

Engine::Engine(const Model& model, std::optional<int> threads)
    : compiled_(std::make_unique<Compiled>(model, checked_thread_count(threads),
                                           passes::prepare_weights(optimize_for_cpu(model)))) {}

Engine::~Engine() = default;

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs) {
  return compiled_->run(inputs, signature().bind(inputs));
}

std::vector<KernelTiming> Engine::profile(std::span<const Tensor> inputs) {
  const sym::Bindings sizes = signature().bind(inputs);
  const std::vector<cpu::StepInfo>& steps = compiled_->plan.infos;
  std::vector<double> seconds(steps.size());
  compiled_->run(inputs, sizes, seconds);
  std::vector<KernelTiming> timings;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto& [kernel, origin, result, flops] = steps[i];
    timings.push_back({kernel, origin, result.dtype, sizes.evaluate(result.shape), seconds[i],
                       static_cast<double>(sizes.evaluate(flops))});
  }
  return timings;
}

void Engine::save(const std::string& path) const { compiled_->save(path); }

const ir::Signature& Engine::signature() const { return compiled_->signature; }

const std::string& Engine::calling_convention() const { return compiled_->calling_convention; }

int Engine::threads() const { return compiled_->session.pool().size(); }

const std::string& Engine::instruction_set() const { return compiled_->plan.kernels.instruction_set; }

ir::Graph optimize_for_cpu(const Model& model) { return passes::optimize(model.graph, cpu::target()); }

}  // namespace lowbeam
