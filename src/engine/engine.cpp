#include "engine/engine.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "engine/backend.h"
#include "engine/engine_lock.h"
#include "model/gpu.h"
#include "model/quantized_checkpoint.h"

namespace lowbeam {
namespace {

/// A missing GPU is reported before the passes run, as they may take a while.
passes::PreparedGraph prepared_for_device(const Compilation& compilation) {
  if (const std::optional<int> gpu = compilation.options.gpu()) require_gpu(*gpu);
  return compilation.prepared();
}

/// A `Mismatch` tells callers that nothing has run, so that they may try another engine. Once the inputs have been
/// accepted that is no longer true, so it becomes a plain `Error`.
std::vector<Tensor> run_accepted(ExecutionContext& context, const plan::Call& call, const CallOptions& options) {
  try {
    return context.run(call, options);
  } catch (const Mismatch& error) {
    throw Error(error.what());
  }
}

}  // namespace

/// What the sessions of an engine share.
struct Engine::Compiled {
  Compiled(const Compilation& source, const passes::PreparedGraph& prepared)
      : gpu(source.options.gpu()),
        threads(source.options.thread_count()),
        has_memory_limit(source.options.memory_limit.has_value()),
        signature(prepared.main),
        model(source.model),
        weight_types(model.weight_types()),
        backend(gpu ? make_gpu_backend(prepared, model.weights, source.options)
                    : make_cpu_backend(prepared, model.weights, model.narrow_weights, source.options)),
        lock(*backend) {
    const plan::Outline& outline = backend->outline();
    for (const plan::Buffer& buffer :
         std::span(outline.buffers).subspan(signature.inputs().size(), outline.output_count)) {
      output_types.push_back(buffer.type);
    }
    model.weights.clear();
    model.narrow_weights.clear();
    for (Tensor& sample : model.sample_inputs) sample = sample.copy();
    model.files.require_unchanged();
    model.files.close();
  }

  void require_whole_weights() const {
    if (torn_weights.empty()) return;
    fail("the file of the weight {} changed while it was read; update the weights again",
         in_quotes(*torn_weights.begin()));
  }

  /// Returns the backend's weights that change with these. Throws if they are refused.
  ir::Weights match(const GivenWeights& given, UnexpectedKeys unexpected) const {
    QuantizedCheckpoint(given, {}).refuse_others(model.weight_names);
    require_whole(given, model.weight_names, model.state_dict_names);
    const auto stored = [&](const std::string& name) {
      return weight_types.contains(name) ? std::optional(backend->original(name)) : std::nullopt;
    };
    ir::Weights fresh =
        model.quantized_weights.match(given.tensors, model.graph, model.weight_names, unexpected, stored);
    given.files.require_unchanged();
    return fresh;
  }

  /// `files` are those that the weights may lie in.
  void replace(const ir::Weights& fresh, const InputFiles& files) {
    backend->replace_weights(fresh);
    ++updates;
    for (const auto& [name, tensor] : fresh) {
      replaced_at[name] = updates;
      torn_weights.insert(name);
    }
    files.require_unchanged();
    for (const auto& [name, tensor] : fresh) torn_weights.erase(name);
    model.files.add(files);
    model.files.close();
  }

  const std::optional<int> gpu;
  const int threads;
  const bool has_memory_limit;
  const ir::Signature signature;
  std::vector<ir::Type> output_types;
  /// Without its weights, which the backend has.
  Model model;
  const WeightTypes weight_types;
  /// The weights that may be a mixture of two versions of a file.
  std::set<std::string> torn_weights;
  const std::unique_ptr<Backend> backend;
  EngineLock lock;
  /// The number of updates so far, and for each weight the last update that replaced it.
  int64_t updates = 0;
  std::map<std::string, int64_t> replaced_at;
};

Engine::Engine(const Compilation& compilation)
    : Engine(std::make_shared<Compiled>(compilation, prepared_for_device(compilation))) {}

Engine::Engine(const Model& imported, const CompileOptions& options)
    : Engine(compile(imported, options, choose_target(options, kAnyEngine))) {}

Engine::Engine(std::shared_ptr<Compiled> compiled) : compiled_(std::move(compiled)) {
  if (exclusive_state() != nullptr) reset_state();
}

Engine::~Engine() {
  if (!state_.empty()) compiled_->backend->wait();
}

std::unique_ptr<Engine> Engine::new_session() const { return std::unique_ptr<Engine>(new Engine(compiled_)); }

const void* Engine::exclusive_state() const {
  return signature().caller_count() < signature().inputs().size() ? this : nullptr;
}

void Engine::bring_state_up_to_date() {
  if (updates_seen_ != compiled_->updates) {
    for (NamedTensor& buffer : state_) {
      const auto replaced = compiled_->replaced_at.find(buffer.name);
      if (replaced == compiled_->replaced_at.end() || replaced->second <= updates_seen_) continue;
      buffer.tensor = compiled_->backend->as_state(compiled_->backend->original(buffer.name));
    }
    updates_seen_ = compiled_->updates;
  }
  if (!is_state_torn_) return;
  fail("a call was cut short by an interruption or a fork, and may have left the state half written; reset the state");
}

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs, const CallOptions& options) {
  EngineLock::Guard guard = compiled_->lock.shared(exclusive_state(), options.should_stop);
  return run_on(guard.context(), inputs, options);
}

std::vector<Tensor> Engine::run_on(ExecutionContext& context, std::span<const Tensor> inputs,
                                   const CallOptions& options, std::span<plan::StepTime> step_times) {
  compiled_->require_whole_weights();
  const bool uses_own_state = !state_.empty() && inputs.size() == signature().caller_count();
  std::vector<Tensor> with_state;
  if (uses_own_state) {
    bring_state_up_to_date();
    with_state.assign(inputs.begin(), inputs.end());
    for (const NamedTensor& buffer : state_) with_state.push_back(buffer.tensor);
    inputs = with_state;
  }
  const plan::Call call{inputs, signature().bind(inputs), &options.placer, step_times};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const std::optional<int> place = inputs[i].bytes().gpu(); place && place != gpu()) {
      mismatch("input {} is on {}, but the engine runs on {}; move it there", in_quotes(signature().inputs()[i].name),
               name_of_device(place), name_of_device(gpu()));
    }
  }
  if (!uses_own_state) return run_accepted(context, call, options);

  is_state_torn_ = true;
  try {
    std::vector<Tensor> outputs = run_accepted(context, call, options);
    is_state_torn_ = false;
    return outputs;
  } catch (const Error&) {
    is_state_torn_ = false;  // as in PyTorch, the writes before the operator that failed stand
    throw;
  }
}

std::vector<KernelTiming> Engine::profile(std::span<const Tensor> inputs) {
  EngineLock::Guard guard = compiled_->lock.shared(exclusive_state());
  const std::vector<plan::StepInfo>& steps = compiled_->backend->outline().infos;
  std::vector<plan::StepTime> times(steps.size());
  run_on(guard.context(), inputs, {}, times);
  const sym::Bindings& sizes = guard.context().bindings();
  std::vector<KernelTiming> timings;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto& [kernel, origin, result, flops, covers] = steps[i];
    if (times[i].runs == 0) {  // it is in a branch that was not taken, where its sizes may be unknown
      timings.push_back({kernel, origin, result.dtype, {}, 0, 0, covers});
      continue;
    }
    timings.push_back({kernel, origin, result.dtype, sizes.evaluate(result.shape), times[i].seconds,
                       static_cast<double>(sizes.evaluate(flops)) * static_cast<double>(times[i].runs), covers,
                       times[i].fallback});
  }
  return timings;
}

std::vector<Extents> Engine::output_shapes(std::span<const Tensor> inputs) const {
  std::vector<Tensor> with_state(inputs.begin(), inputs.end());
  for (const ir::Input& input : std::span(signature().inputs()).subspan(signature().caller_count())) {
    with_state.push_back(Tensor::filled({input.type.dtype, 0}, ir::static_sizes(input.type.shape)));
  }
  const sym::Bindings sizes = signature().sizes_of(with_state);
  const auto is_bound = [&](const sym::Atom* symbol) { return sizes.find(*symbol).has_value(); };
  std::vector<Extents> shapes;
  for (const ir::Type& type : output_types()) {
    Extents& shape = shapes.emplace_back();
    for (const sym::Expr size : type.shape) {
      shape.push_back(std::ranges::all_of(sym::symbols_in(size), is_bound) ? sizes.evaluate(size) : -1);
    }
  }
  return shapes;
}

std::vector<NamedTensor> Engine::state() {
  const EngineLock::Guard guard = compiled_->lock.shared(this);
  bring_state_up_to_date();
  std::vector<NamedTensor> copies = state_;
  for (NamedTensor& buffer : copies) buffer.tensor = compiled_->backend->from_state(buffer.tensor);
  return copies;
}

void Engine::reset_state(std::span<const NamedTensor> given) {
  const EngineLock::Guard guard = compiled_->lock.shared(this);
  Backend& backend = *compiled_->backend;
  std::vector<NamedTensor> fresh;
  for (const ir::Input& input : signature().inputs()) {
    if (!input.buffer.empty()) fresh.push_back({input.buffer, backend.original(input.buffer)});
  }
  for (const NamedTensor& value : given) {
    const auto buffer = std::ranges::find(fresh, value.name, &NamedTensor::name);
    if (buffer == fresh.end()) fail("the model writes to no buffer named {}", in_quotes(value.name));
    if (buffer->tensor.type_str() != value.tensor.type_str()) {
      fail("the buffer {} is {}, not {}", in_quotes(value.name), buffer->tensor.type_str(), value.tensor.type_str());
    }
    buffer->tensor = value.tensor;
  }
  if (fresh.empty()) return;  // calls of a model without state may be under way, and read `state_`
  for (NamedTensor& buffer : fresh) buffer.tensor = backend.as_state(buffer.tensor);
  state_.swap(fresh);
  updates_seen_ = compiled_->updates;
  is_state_torn_ = false;
}

void Engine::update_weights(const GivenWeights& given, UnexpectedKeys unexpected) {
  const EngineLock::Guard guard = compiled_->lock.exclusive();
  compiled_->replace(compiled_->match(given, unexpected), given.files);
}

void Engine::update_weights_together(std::span<const std::pair<Engine*, GivenWeights>> updates) {
  std::vector<ir::Weights> fresh;
  for (const auto& [engine, given] : updates) {
    const EngineLock::Guard guard = engine->compiled_->lock.shared(nullptr);
    fresh.push_back(engine->compiled_->match(given, UnexpectedKeys::kRefuse));
  }
  for (size_t i = 0; i < updates.size(); ++i) {
    Compiled& compiled = *updates[i].first->compiled_;
    const EngineLock::Guard guard = compiled.lock.exclusive();
    compiled.replace(fresh[i], updates[i].second.files);
  }
}

void Engine::release_memory() {
  EngineLock::Guard guard = compiled_->lock.exclusive();
  guard.free_contexts();
  compiled_->backend->drop_cached_weights();
}

void Engine::save(const std::string& path, SaveOptions options) const {
  const EngineLock::Guard guard = compiled_->lock.shared(nullptr);
  compiled_->require_whole_weights();
  options.refers_to_checkpoints = compiled_->has_memory_limit;
  model().save(path, options, compiled_->weight_types,
               [this](const std::string& name) { return compiled_->backend->original(name); });
}

const Model& Engine::model() const { return compiled_->model; }

const ir::Signature& Engine::signature() const { return compiled_->signature; }

std::span<const ir::Type> Engine::output_types() const { return compiled_->output_types; }

std::optional<int> Engine::gpu() const { return compiled_->gpu; }

int Engine::threads() const { return compiled_->threads; }

const std::string& Engine::processor() const { return compiled_->backend->processor(); }

}  // namespace lowbeam
