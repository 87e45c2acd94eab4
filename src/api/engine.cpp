#include "api/engine.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "cpu/preparation.h"
#include "cpu/runtime/processors.h"
#include "cpu/session.h"
#include "cpu/target.h"
#include "formats/engine_file.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "passes/prepare_weights.h"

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
  Compiled(const Model& model, int threads, cpu::BorrowedThreads borrowed, const passes::PreparedGraph& prepared)
      : signature(prepared.main),
        calling_convention(model.calling_convention),
        plan(cpu::make_plan(prepared.main)),
        session(plan, threads, std::move(borrowed)),
        imported_(model.graph),
        weight_names_(model.weight_names),
        preparation_(prepared.preparation),
        weights_(load_weights(model)) {
    for (const Tensor& sample : model.sample_inputs) sample_inputs_.push_back(sample.copy());
    for (size_t i = 0; i < plan.weights.size(); ++i) {
      const std::optional<std::string> name = passes::rearranged_weight(preparation_of(i));
      if (name && weights_.can_read_back(i)) recoverable_.emplace(*name, i);
    }
    for (const auto& [name, tensor] : model.weights) {
      if (!recoverable_.contains(name)) kept_.emplace(name, cpu::owned_copy(tensor, session.pool()));
    }
    reset_state();
  }

  /// The caller holds `mutex`.
  std::vector<Tensor> run(std::span<const Tensor> given, std::span<double> step_seconds = {}) {
    std::vector<Tensor> with_state;
    if (!state.empty() && given.size() == signature.caller_count()) {
      with_state.assign(given.begin(), given.end());
      for (const NamedTensor& buffer : state) with_state.push_back(buffer.tensor);
      given = with_state;
    }
    return session.run(weights_, given, signature.bind(given), step_seconds);
  }

  void reset_state(std::span<const NamedTensor> given = {}) {
    std::vector<NamedTensor> fresh;
    for (const ir::Input& input : signature.inputs()) {
      if (!input.buffer.empty()) fresh.push_back({input.buffer, original(input.buffer).copy()});
    }
    for (const NamedTensor& value : given) {
      const Tensor* buffer = find_tensor(fresh, value.name);
      if (buffer == nullptr) fail("the model writes to no buffer named {}", in_quotes(value.name));
      if (buffer->type_str() != value.tensor.type_str()) {
        fail("the buffer {} is {}, not {}", in_quotes(value.name), buffer->type_str(), value.tensor.type_str());
      }
      buffer->copy_from(value.tensor);
    }
    state = std::move(fresh);
  }

  void update_weights(std::span<const NamedTensor> given, Strangers strangers) {
    const ir::Weights fresh = match_weights(given, imported_, weight_names_, strangers);
    const std::map<size_t, Tensor> prepared = prepare_again(fresh);
    for (const auto& [name, tensor] : fresh) {
      if (kept_.contains(name)) kept_.at(name) = cpu::owned_copy(tensor, session.pool());
    }
    for (size_t i = 0; i < plan.weights.size(); ++i) {
      const auto elements = prepared.find(passes::prepared_index(plan.weights[i].weight));
      if (elements != prepared.end()) weights_.set(i, elements->second, session.pool());
    }
    for (const NamedTensor& buffer : state) {
      if (fresh.contains(buffer.name)) buffer.tensor.copy_from(fresh.at(buffer.name));
    }
  }

  void save(const std::string& path) const {
    std::vector<formats::PendingTensor> pending;
    for (const ir::Value node : imported_.nodes) {
      const std::string name = ir::weight_name(node);
      if (name.empty()) continue;
      pending.push_back({name, node.dtype(), ir::static_sizes(node.shape()), [this, name] { return original(name); }});
    }
    formats::write_engine_file(path, {ir::print(imported_), calling_convention, sample_inputs_, weight_names_},
                               std::move(pending));
  }

  const ir::Signature signature;
  const std::string calling_convention;
  const cpu::Plan plan;
  cpu::Session session;
  std::vector<NamedTensor> state;
  std::mutex mutex;

 private:
  cpu::Weights load_weights(const Model& model) {
    const std::vector<Tensor> prepared = cpu::run_preparation(preparation_, model.weights, session.pool().size());
    return {plan, [&](const ir::Weight& weight) { return prepared[passes::prepared_index(weight)]; }, session.pool()};
  }

  /// Those outputs of the preparation that depend on any of the `fresh` weights, by their numbers.
  std::map<size_t, Tensor> prepare_again(ir::Weights fresh) {
    ir::PerValue<bool> is_stale(preparation_);
    const auto stale = [&](ir::Value node) -> bool { return is_stale[node]; };
    for (const ir::Value node : preparation_.nodes) {
      is_stale[node] = fresh.contains(ir::weight_name(node)) || std::ranges::any_of(node.inputs(), stale);
    }
    const ir::Graph part = passes::with_outputs_where(preparation_, stale);
    for (const ir::Value node : part.nodes) {
      const std::string name = ir::weight_name(node);
      if (!name.empty() && !fresh.contains(name)) fresh.emplace(name, original(name));
    }
    const std::vector<Tensor> outputs = cpu::run_preparation(part, fresh, session.pool().size());
    std::map<size_t, Tensor> numbered;
    for (size_t i = 0; i < preparation_.outputs.size(); ++i) {
      if (stale(preparation_.outputs[i])) numbered.emplace(i, outputs[numbered.size()]);
    }
    return numbered;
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
  WeightNames weight_names_;
  ir::Graph preparation_;
  cpu::Weights weights_;
  /// Each original weight is either one of the plan's, rearranged, or kept as it came.
  std::map<std::string, size_t> recoverable_;
  ir::Weights kept_;
  std::vector<Tensor> sample_inputs_;
};

Engine::Engine(const Model& model, std::optional<int> threads, cpu::BorrowedThreads borrowed)
    : compiled_(std::make_unique<Compiled>(model, checked_thread_count(threads), std::move(borrowed),
                                           passes::prepare_weights(optimize_for_cpu(model), passes::Folding::kAll))) {}

Engine::~Engine() = default;

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs) {
  const std::lock_guard lock(compiled_->mutex);
  return compiled_->run(inputs);
}

std::vector<NamedTensor> Engine::state() const {
  const std::lock_guard lock(compiled_->mutex);
  std::vector<NamedTensor> copies = compiled_->state;
  for (NamedTensor& buffer : copies) buffer.tensor = buffer.tensor.copy();
  return copies;
}

void Engine::reset_state(std::span<const NamedTensor> given) {
  const std::lock_guard lock(compiled_->mutex);
  compiled_->reset_state(given);
}

std::vector<KernelTiming> Engine::profile(std::span<const Tensor> inputs) {
  const std::lock_guard lock(compiled_->mutex);
  const std::vector<cpu::StepInfo>& steps = compiled_->plan.infos;
  std::vector<double> seconds(steps.size());
  compiled_->run(inputs, seconds);
  const sym::Bindings& sizes = compiled_->session.bindings();
  std::vector<KernelTiming> timings;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto& [kernel, origin, result, flops] = steps[i];
    if (seconds[i] == 0) {  // it is in a branch that was not taken, where its sizes may be unknown
      timings.push_back({kernel, origin, result.dtype, {}, 0, 0});
      continue;
    }
    timings.push_back({kernel, origin, result.dtype, sizes.evaluate(result.shape), seconds[i],
                       static_cast<double>(sizes.evaluate(flops))});
  }
  return timings;
}

void Engine::update_weights(std::span<const NamedTensor> given, Strangers strangers) {
  const std::lock_guard lock(compiled_->mutex);
  compiled_->update_weights(given, strangers);
}

void Engine::save(const std::string& path) const {
  const std::lock_guard lock(compiled_->mutex);
  compiled_->save(path);
}

const ir::Signature& Engine::signature() const { return compiled_->signature; }

const std::string& Engine::calling_convention() const { return compiled_->calling_convention; }

int Engine::threads() const { return compiled_->session.pool().size(); }

const std::string& Engine::instruction_set() const { return compiled_->plan.kernels.instruction_set; }

ir::Graph optimize_for_cpu(const Model& model) { return passes::optimize(model.graph, cpu::target()); }

}  // namespace lowbeam
