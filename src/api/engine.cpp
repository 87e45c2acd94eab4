#include "api/engine.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "api/backend.h"
#include "base/error.h"
#include "base/text.h"
#include "cpu/integer_layers.h"
#include "cpu/plan.h"
#include "cpu/preparation.h"
#include "cpu/runtime/processors.h"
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

/// Heavy arithmetic on weights alone is done beforehand only by the engine that the graph is legal for, the CPU's.
passes::PreparedGraph prepare(const Model& model, std::optional<int> gpu) {
  if (!gpu) return passes::prepare_weights(optimize_for_cpu(model), passes::Folding::kAll);
  return passes::prepare_weights(passes::optimize(model.graph, gpu_target(*gpu)), passes::Folding::kLight);
}

}  // namespace

class Engine::Compiled {
 public:
  Compiled(const Model& model, Device device, const passes::PreparedGraph& prepared)
      : signature(prepared.main),
        calling_convention(model.calling_convention),
        threads(checked_thread_count(device.threads)),
        gpu(device.gpu),
        imported_(model.graph),
        weight_names_(model.weight_names),
        narrowing_(model.narrowing),
        preparation_(prepared.preparation) {
    const std::vector<Tensor> elements = cpu::run_preparation(preparation_, model.weights, threads);
    const WeightSource source = [&](const ir::Weight& weight) { return elements[passes::prepared_index(weight)]; };
    backend = gpu ? make_gpu_backend(prepared.main, source, device)
                  : make_cpu_backend(prepared.main, source, threads, std::move(device.borrowed));
    stored_ = backend->weights();

    for (const Tensor& sample : model.sample_inputs) sample_inputs_.push_back(sample.copy());
    for (size_t i = 0; i < stored_.size(); ++i) {
      const std::optional<std::string> name = passes::rearranged_weight(preparation_of(i));
      if (name && backend->can_read_back(i)) recoverable_.emplace(*name, i);
    }
    for (const auto& [name, tensor] : model.weights) {
      types_.emplace(name, ir::type_of(tensor));
      if (!recoverable_.contains(name)) kept_.emplace(name, backend->kept_copy(tensor));
    }
    reset_state();
  }

  /// The caller holds `mutex`.
  std::vector<Tensor> run(std::span<const Tensor> given, const Call& call, std::span<double> step_seconds = {}) {
    std::vector<Tensor> with_state;
    if (!state.empty() && given.size() == signature.caller_count()) {
      with_state.assign(given.begin(), given.end());
      for (const NamedTensor& buffer : state) with_state.push_back(buffer.tensor);
      given = with_state;
    }
    const sym::Bindings sizes = signature.bind(given);
    for (size_t i = 0; i < given.size(); ++i) {
      if (const std::optional<int> place = given[i].bytes().gpu(); place && place != gpu) {
        mismatch("input {} is on {}, but the engine runs on {}; move it there", in_quotes(signature.inputs()[i].name),
                 name_of_device(place), name_of_device(gpu));
      }
    }
    return backend->run(given, sizes, call, step_seconds);
  }

  void reset_state(std::span<const NamedTensor> given = {}) {
    std::vector<NamedTensor> fresh;
    for (const ir::Input& input : signature.inputs()) {
      if (!input.buffer.empty()) fresh.push_back({input.buffer, original(input.buffer)});
    }
    for (const NamedTensor& value : given) {
      const auto buffer = std::ranges::find(fresh, value.name, &NamedTensor::name);
      if (buffer == fresh.end()) fail("the model writes to no buffer named {}", in_quotes(value.name));
      if (buffer->tensor.type_str() != value.tensor.type_str()) {
        fail("the buffer {} is {}, not {}", in_quotes(value.name), buffer->tensor.type_str(), value.tensor.type_str());
      }
      buffer->tensor = value.tensor;
    }
    for (NamedTensor& buffer : fresh) buffer.tensor = backend->as_state(buffer.tensor);
    state = std::move(fresh);
  }

  void update_weights(std::span<const NamedTensor> given, Strangers strangers) {
    const auto stored = [this](const std::string& name) {
      return types_.contains(name) ? std::optional(original(name)) : std::nullopt;
    };
    const ir::Weights fresh = narrowing_.match(given, imported_, weight_names_, strangers, stored);
    const std::map<size_t, Tensor> prepared = prepare_again(fresh);
    for (const auto& [name, tensor] : fresh) {
      if (kept_.contains(name)) kept_.at(name) = backend->kept_copy(tensor);
    }
    for (size_t i = 0; i < stored_.size(); ++i) {
      const auto elements = prepared.find(passes::prepared_index(stored_[i]));
      if (elements != prepared.end()) backend->set_weight(i, elements->second);
    }
    for (NamedTensor& buffer : state) {
      if (fresh.contains(buffer.name)) buffer.tensor = backend->as_state(fresh.at(buffer.name));
    }
  }

  void save(const std::string& path) const {
    std::vector<formats::PendingTensor> pending;
    pending.reserve(types_.size());
    for (const auto& [name, type] : types_) {
      pending.push_back({name, type.dtype, ir::static_sizes(type.shape), [this, key = name] { return original(key); }});
    }
    formats::write_engine_file(
        path, {ir::print(imported_), calling_convention, sample_inputs_, weight_names_, narrowing_.record(imported_)},
        std::move(pending));
  }

  const ir::Signature signature;
  const std::string calling_convention;
  const int threads;
  const std::optional<int> gpu;
  /// It goes after the backend, which waits for the call that may still be writing to it.
  std::vector<NamedTensor> state;
  std::unique_ptr<Backend> backend;
  std::mutex mutex;

 private:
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
    const std::vector<Tensor> outputs = cpu::run_preparation(part, fresh, threads);
    std::map<size_t, Tensor> numbered;
    for (size_t i = 0; i < preparation_.outputs.size(); ++i) {
      if (stale(preparation_.outputs[i])) numbered.emplace(i, outputs[numbered.size()]);
    }
    return numbered;
  }

  /// How one of the stored weights is made from the originals.
  ir::Value preparation_of(size_t index) const { return preparation_.outputs[passes::prepared_index(stored_[index])]; }

  Tensor original(const std::string& name) const {
    if (kept_.contains(name)) return kept_.at(name);
    const size_t index = recoverable_.at(name);
    return passes::restore_original(preparation_of(index), backend->read_back(index));
  }

  ir::Graph imported_;
  WeightNames weight_names_;
  Narrowing narrowing_;
  ir::Graph preparation_;
  std::vector<ir::Weight> stored_;
  std::map<std::string, ir::Type> types_;
  /// Each original weight is either a stored one, rearranged, or kept as it came.
  std::map<std::string, size_t> recoverable_;
  ir::Weights kept_;
  std::vector<Tensor> sample_inputs_;
};

Engine::Engine(const Model& model, Device device) {
  const passes::PreparedGraph prepared = prepare(model, device.gpu);
  compiled_ = std::make_unique<Compiled>(model, std::move(device), prepared);
}

Engine::~Engine() = default;

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs, const Call& call) {
  const std::lock_guard lock(compiled_->mutex);
  return compiled_->run(inputs, call);
}

std::vector<NamedTensor> Engine::state() const {
  const std::lock_guard lock(compiled_->mutex);
  std::vector<NamedTensor> copies = compiled_->state;
  for (NamedTensor& buffer : copies) buffer.tensor = compiled_->backend->from_state(buffer.tensor);
  return copies;
}

void Engine::reset_state(std::span<const NamedTensor> given) {
  const std::lock_guard lock(compiled_->mutex);
  compiled_->reset_state(given);
}

std::vector<KernelTiming> Engine::profile(std::span<const Tensor> inputs) {
  const std::lock_guard lock(compiled_->mutex);
  const std::vector<plan::StepInfo>& steps = compiled_->backend->outline().infos;
  std::vector<double> seconds(steps.size());
  compiled_->run(inputs, {}, seconds);
  const sym::Bindings& sizes = compiled_->backend->bindings();
  std::vector<KernelTiming> timings;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto& [kernel, origin, result, flops, covers] = steps[i];
    if (seconds[i] == 0) {  // it is in a branch that was not taken, where its sizes may be unknown
      timings.push_back({kernel, origin, result.dtype, {}, 0, 0, covers});
      continue;
    }
    timings.push_back({kernel, origin, result.dtype, sizes.evaluate(result.shape), seconds[i],
                       static_cast<double>(sizes.evaluate(flops)), covers});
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

int Engine::threads() const { return compiled_->threads; }

std::optional<int> Engine::gpu() const { return compiled_->gpu; }

const std::string& Engine::processor() const { return compiled_->backend->processor(); }

ir::Graph optimize_for_cpu(const Model& model) { return passes::optimize(model.graph, cpu::target()); }

std::vector<KernelTiming> kernels_on_cpu(const ir::Graph& optimized) {
  const ir::Graph main = passes::prepare_weights(optimized, passes::Folding::kAll).main;
  const cpu::Plan plan = cpu::make_plan(main);
  std::vector<KernelTiming> kernels;
  kernels.reserve(plan.infos.size());
  for (const plan::StepInfo& step : plan.infos)
    kernels.push_back({step.kernel, step.origin, step.result.dtype, {}, 0, 0, step.covers});
  return kernels;
}

std::vector<passes::Layer> layers_on_cpu(const Model& model) {
  std::vector<passes::Layer> layers;
  passes::Target target = cpu::target();
  target.absorptions = {cpu::absorb_quantized_factors(&layers)};
  passes::optimize(model.graph, target);
  return layers;
}

}  // namespace lowbeam
