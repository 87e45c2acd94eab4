#include <lowbeam.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"
#include "c_api/errors.h"
#include "c_api/options.h"
#include "c_api/tensors.h"
#include "engine/engine.h"

struct lowbeam_engine {  // NOLINT(readability-identifier-naming)
  std::unique_ptr<lowbeam::Engine> engine;
  bool takes_partial_weights = false;
  bool keeps_example = false;
  std::vector<lowbeam_port> inputs{};
  std::vector<lowbeam_port> outputs{};
  /// What the ports point to.
  std::deque<std::string> texts{};
  std::atomic<uint32_t> interruptions = 0;
};

namespace lowbeam::c_api {
namespace {

/// Says which tensor an error is about.
auto about(const char* role, const lowbeam_port& port, const auto& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{} {}: {}", role, in_quotes(port.name), error.what());
  }
}

template <class T>
std::span<T> one_for_each(const std::vector<lowbeam_port>& ports, const char* role, T* tensors, size_t count) {
  if (count != ports.size()) fail("the model has {}, but the count is {}", counted(std::ssize(ports), role), count);
  if (count > 0 && tensors == nullptr) fail("the array of {}s is null", role);
  return {tensors, count};
}

/// `make` turns a plain tensor into one of lowbeam's.
std::vector<Tensor> inputs_from(const lowbeam_engine& handle, const lowbeam_tensor* inputs, size_t count,
                                Tensor (*make)(const lowbeam_tensor&)) {
  std::vector<Tensor> tensors;
  for (const lowbeam_tensor& input : one_for_each(handle.inputs, "input", inputs, count)) {
    tensors.push_back(about("input", handle.inputs[tensors.size()], [&] { return make(input); }));
  }
  return tensors;
}

lowbeam_engine* handle_for(std::unique_ptr<Engine> engine, bool takes_partial_weights, bool keeps_example) {
  auto handle = std::make_unique<lowbeam_engine>();
  handle->takes_partial_weights = takes_partial_weights;
  handle->keeps_example = keeps_example;
  const auto port_for = [&](const std::string& name, const std::string& model_name, const ir::Type& type,
                            bool is_written) {
    lowbeam_port port{};
    port.name = handle->texts.emplace_back(name).c_str();
    port.model_name = handle->texts.emplace_back(model_name).c_str();
    port.type = handle->texts.emplace_back(type.str()).c_str();
    port.is_written = is_written ? 1 : 0;
    Extents shape;
    for (const sym::Expr size : type.shape) shape.push_back(size.is_constant() ? size.constant_term() : -1);
    set_type(port, type.dtype, shape);
    return port;
  };
  for (const ir::Input& input : engine->signature().inputs()) {
    if (input.buffer.empty()) handle->inputs.push_back(port_for(input.name, input.name, input.type, input.written));
  }
  const std::vector<std::string> names = ir::output_names(engine->model().graph);
  const std::vector<std::string> model_names = engine->model().output_names();
  for (size_t i = 0; i < engine->output_types().size(); ++i) {
    handle->outputs.push_back(port_for(names[i], model_names[i], engine->output_types()[i], false));
  }
  handle->engine = std::move(engine);
  return handle.release();
}

lowbeam_engine* load(const char* path, CompileOptions options) {
  const bool keeps_example = std::exchange(options.keep_example, false);  // it is for the file that lowbeam_save writes
  const Target& target = choose_target(options, kAnyEngine);
  const Model model = Model::load_for_engine(path, GivenWeights::from(options), options);
  return handle_for(std::make_unique<Engine>(compile(model, options, target)), options.partial_weights, keeps_example);
}

size_t index_of(const std::vector<lowbeam_port>& ports, const char* role, std::string_view name) {
  const auto is_named = [&](const lowbeam_port& port) { return name == port.name || name == port.model_name; };
  const auto found = std::ranges::find_if(ports, is_named);
  if (found != ports.end()) return found - ports.begin();
  fail("the model has no {} named {}; it has {}", role, in_quotes(name),
       join(ports, [](const lowbeam_port& port) { return in_quotes(port.model_name); }));
}

void run(lowbeam_engine& handle, std::span<const Tensor> inputs, std::span<lowbeam_tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i)
    about("output", handle.outputs[i], [&] { check_place(i, outputs, inputs); });
  const auto place = [&](size_t i, DType dtype, const Extents& shape) -> std::optional<Tensor> {
    if (outputs[i].data == nullptr) return std::nullopt;
    return about("output", handle.outputs[i], [&] { return place_in(outputs[i], dtype, shape); });
  };
  const auto should_stop = [&handle, before = handle.interruptions.load()] { return handle.interruptions != before; };
  const std::vector<Tensor> results =
      handle.engine->run(inputs, {.placer = std::cref(place), .should_stop = should_stop});

  std::vector<std::unique_ptr<Bytes>> owners(outputs.size());  // so that nothing fails once an output has changed
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].data == nullptr) owners[i] = std::make_unique<Bytes>(results[i].bytes());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    set_type(outputs[i], results[i].dtype(), results[i].shape());
    outputs[i].strides = nullptr;
    if (owners[i]) outputs[i].data = owners[i]->data();
    outputs[i].owner = owners[i].release();
  }
}

}  // namespace
}  // namespace lowbeam::c_api

using namespace lowbeam;         // NOLINT(google-build-using-namespace)
using namespace lowbeam::c_api;  // NOLINT(google-build-using-namespace)

const char* lowbeam_version() { return LOWBEAM_VERSION; }

lowbeam_status lowbeam_load(const char* path, const lowbeam_options* options, lowbeam_engine** engine) {
  return guarded([&] {
    *required(engine, "engine") = nullptr;
    *engine = load(required(path, "path"), compile_options(options));
  });
}

lowbeam_status lowbeam_new_session(const lowbeam_engine* engine, lowbeam_engine** session) {
  return guarded([&] {
    *required(session, "session") = nullptr;
    const lowbeam_engine& handle = *required(engine, "engine");
    *session = handle_for(handle.engine->new_session(), handle.takes_partial_weights, handle.keeps_example);
  });
}

void lowbeam_free(lowbeam_engine* engine) { delete engine; }

size_t lowbeam_input_count(const lowbeam_engine* engine) { return engine == nullptr ? 0 : engine->inputs.size(); }

size_t lowbeam_output_count(const lowbeam_engine* engine) { return engine == nullptr ? 0 : engine->outputs.size(); }

const lowbeam_port* lowbeam_input(const lowbeam_engine* engine, size_t index) {
  return index < lowbeam_input_count(engine) ? &engine->inputs[index] : nullptr;
}

const lowbeam_port* lowbeam_output(const lowbeam_engine* engine, size_t index) {
  return index < lowbeam_output_count(engine) ? &engine->outputs[index] : nullptr;
}

lowbeam_status lowbeam_find_input(const lowbeam_engine* engine, const char* name, size_t* index) {
  return guarded([&] {
    *required(index, "index") = index_of(required(engine, "engine")->inputs, "input", required(name, "name"));
  });
}

lowbeam_status lowbeam_find_output(const lowbeam_engine* engine, const char* name, size_t* index) {
  return guarded([&] {
    *required(index, "index") = index_of(required(engine, "engine")->outputs, "output", required(name, "name"));
  });
}

lowbeam_status lowbeam_run(lowbeam_engine* engine, const lowbeam_tensor* inputs, size_t input_count,
                           lowbeam_tensor* outputs, size_t output_count) {
  return guarded([&] {
    lowbeam_engine& handle = *required(engine, "engine");
    run(handle, inputs_from(handle, inputs, input_count, input_from),
        one_for_each(handle.outputs, "output", outputs, output_count));
  });
}

lowbeam_status lowbeam_infer_shapes(const lowbeam_engine* engine, const lowbeam_tensor* inputs, size_t input_count,
                                    lowbeam_tensor* outputs, size_t output_count) {
  return guarded([&] {
    const lowbeam_engine& handle = *required(engine, "engine");
    const auto placeholder = [](const lowbeam_tensor& input) {
      return Tensor::filled({dtype_of(input), 0}, shape_of(input));
    };
    const std::vector<Extents> shapes =
        handle.engine->output_shapes(inputs_from(handle, inputs, input_count, placeholder));
    const std::span described = one_for_each(handle.outputs, "output", outputs, output_count);
    for (size_t i = 0; i < shapes.size(); ++i)
      set_type(described[i], handle.engine->output_types()[i].dtype, shapes[i]);
  });
}

int64_t lowbeam_size_in_bytes(const lowbeam_tensor* tensor) {
  try {
    return checked_mul(element_count(shape_of(*required(tensor, "tensor"))), size_of(dtype_of(*tensor)));
  } catch (const std::exception&) {
    return -1;
  }
}

void lowbeam_release(lowbeam_tensor* tensor) {
  if (tensor == nullptr || tensor->owner == nullptr) return;
  delete static_cast<Bytes*>(tensor->owner);
  tensor->owner = tensor->data = nullptr;
}

void lowbeam_interrupt(lowbeam_engine* engine) {
  if (engine != nullptr) ++engine->interruptions;
}

lowbeam_status lowbeam_reset_state(lowbeam_engine* engine) {
  return guarded([&] { required(engine, "engine")->engine->reset_state(); });
}

lowbeam_status lowbeam_update_weights(lowbeam_engine* engine, const char* path) {
  return guarded([&] {
    const lowbeam_engine& handle = *required(engine, "engine");
    GivenWeights weights;
    weights.add_checkpoint(required(path, "path"), handle.takes_partial_weights);
    handle.engine->update_weights(weights, UnexpectedKeys::kIgnore);
  });
}

lowbeam_status lowbeam_save(const lowbeam_engine* engine, const char* path) {
  return guarded([&] {
    const lowbeam_engine& handle = *required(engine, "engine");
    handle.engine->save(required(path, "path"), {handle.keeps_example});
  });
}
