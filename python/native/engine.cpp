// Every function releases the GIL before it takes an engine's lock, since the lock's holder may need the GIL.
#include "engine.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "base/conversion.h"
#include "base/error.h"
#include "base/text.h"
#include "engine/engine.h"
#include "formats/tensor_file.h"
#include "gil.h"
#include "model/batching.h"
#include "model/input_dtypes.h"
#include "sources.h"

namespace lowbeam::python {
namespace {

namespace nb = nanobind;

std::unique_ptr<Engine> make_engine(const Compilation& compiled) {
  return without_gil([&] { return std::make_unique<Engine>(compiled); });
}

/// A converted copy would not do for an input that is written to.
bool stands_for_missing_dtype(const Tensor& given, const ir::Input& input) {
  return given.dtype() == DType::kF32 && !is_in_numpy(input.type.dtype) && !input.written && !given.bytes().gpu();
}

std::vector<Tensor> inputs_from(const Engine& engine, const nb::list& arrays, bool gives_torch) {
  std::vector<Tensor> inputs;
  for (const nb::handle array : arrays) {
    const size_t index = inputs.size();
    try {
      Tensor& given = inputs.emplace_back(tensor_anywhere_from(array));
      if (!gives_torch && stands_for_missing_dtype(given, engine.signature().inputs().at(index))) {
        given = checked_cast(given, engine.signature().inputs()[index].type.dtype);
      }
    } catch (const Error& error) {
      fail("input {}: {}", in_quotes(engine.signature().inputs().at(index).name), error.what());
    }
  }
  return inputs;
}

nb::list run(Engine& engine, const nb::list& arrays, bool gives_torch, uintptr_t stream, bool is_main_thread) {
  const std::vector<Tensor> inputs = inputs_from(engine, arrays, gives_torch);
  const auto is_on_gpu = [](const Tensor& input) { return input.bytes().gpu().has_value(); };
  const std::vector<Tensor> outputs = interruptibly(is_main_thread, [&](const std::function<bool()>& should_stop) {
    return engine.run(inputs, {stream, std::ranges::any_of(inputs, is_on_gpu), {}, should_stop});
  });
  nb::list results;
  for (const Tensor& output : outputs) results.append(gives_torch ? to_torch(output) : to_numpy(output));
  return results;
}

/// The name and the seconds of each kernel that a call runs.
std::vector<std::pair<std::string, double>> profile(Engine& engine, const nb::list& arrays) {
  const std::vector<Tensor> inputs = inputs_from(engine, arrays, true);
  std::vector<std::pair<std::string, double>> kernels;
  for (const KernelTiming& each : without_gil([&] { return engine.profile(inputs); })) {
    if (each.seconds > 0) kernels.emplace_back(each.kernel, each.seconds);
  }
  return kernels;
}

std::unique_ptr<Engine> new_session(const Engine& engine) {
  return without_gil([&] { return engine.new_session(); });
}

nb::dict state(Engine& engine, bool gives_torch) {
  nb::dict buffers;
  for (const NamedTensor& buffer : without_gil([&] { return engine.state(); })) {
    buffers[buffer.name.c_str()] = gives_torch ? to_torch(buffer.tensor) : to_numpy(buffer.tensor);
  }
  return buffers;
}

void reset_state(Engine& engine, const nb::list& sources) {
  const GivenWeights given = weights_from(sources);
  without_gil([&] { engine.reset_state(given.tensors); });
}

/// For a pickle.
void save_with_state(Engine& engine, const nb::bytes& engine_path, const nb::bytes& state_path) {
  without_gil([&, engine_name = string_of(engine_path), state_name = string_of(state_path)] {
    engine.save(engine_name, {.use = OutputFiles::Use::kScratch});
    OutputFiles outputs({}, OutputFiles::Use::kScratch);
    formats::write_tensor_file(outputs.add(state_name), engine.state());
    outputs.commit();
  });
}

void update_weights(Engine& engine, const nb::list& sources, bool is_strict) {
  const GivenWeights given = weights_from(sources);
  without_gil([&] { engine.update_weights(given, is_strict ? UnexpectedKeys::kRefuse : UnexpectedKeys::kIgnore); });
}

void update_weights_together(const std::vector<std::pair<Engine*, nb::list>>& sources) {
  std::vector<std::pair<Engine*, GivenWeights>> updates;
  updates.reserve(sources.size());
  for (const auto& [engine, own] : sources) updates.emplace_back(engine, weights_from(own));
  without_gil([&] { Engine::update_weights_together(updates); });
}

void save(const Engine& engine, const nb::bytes& path, bool keeps_example) {
  without_gil([&, name = string_of(path)] { engine.save(name, {keeps_example}); });
}

/// For each input, its dtype if other integers may be converted to that, and else nothing.
std::vector<std::string> lenient_dtypes(const Engine& engine) {
  std::vector<std::string> dtypes;
  for (const ir::Value input : engine.model().graph.inputs) {
    dtypes.emplace_back(takes_other_integers(engine.model().graph, input) ? name_of(input.dtype()) : "");
  }
  return dtypes;
}

std::vector<bool> written_inputs(const Engine& engine) {
  std::vector<bool> flags;
  for (const ir::Input& input : engine.signature().inputs()) flags.push_back(input.written);
  return flags;
}

std::vector<std::string> input_types(const Engine& engine) {
  std::vector<std::string> types;
  for (const ir::Input& input : engine.signature().inputs()) {
    if (input.buffer.empty()) types.push_back(input.name + ": " + input.type.str());
  }
  return types;
}

/// A name, a dtype, and a shape with -1 for each size that varies.
using Port = std::tuple<std::string, std::string_view, Extents>;

Port port_of(std::string name, const ir::Type& type) {
  Extents shape;
  for (const ir::Expr size : type.shape) shape.push_back(size.is_constant() ? size.constant_term() : -1);
  return {std::move(name), name_of(type.dtype), shape};
}

std::vector<Port> input_ports(const Engine& engine) {
  std::vector<Port> ports;
  for (const ir::Input& input : engine.signature().inputs()) {
    if (input.buffer.empty()) ports.push_back(port_of(input.name, input.type));
  }
  return ports;
}

std::vector<Port> output_ports(const Engine& engine) {
  const std::vector<std::string> names = engine.model().output_names();
  std::vector<Port> ports;
  for (const ir::Type& type : engine.output_types()) ports.push_back(port_of(names.at(ports.size()), type));
  return ports;
}

std::pair<int64_t, std::string> batch_limit(const Engine& engine) {
  const BatchLimit limit = batch_limit_of(engine.model().graph);
  return {limit.rows, limit.obstacle};
}

}  // namespace

void define_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def_static("of", make_engine)
      .def_static("update_weights_together", update_weights_together)
      .def("run", run)
      .def("profile", profile)
      .def("check_inputs", [](const Engine& engine,
                              const nb::list& arrays) { engine.output_shapes(inputs_from(engine, arrays, false)); })
      .def("batch_limit", batch_limit)
      .def_prop_ro("inputs", input_ports)
      .def_prop_ro("outputs", output_ports)
      .def("new_session", new_session)
      .def("save", save)
      .def("release_memory", [](Engine& engine) { without_gil([&] { engine.release_memory(); }); })
      .def("update_weights", update_weights)
      .def("state", state)
      .def("reset_state", reset_state)
      .def("save_with_state", save_with_state)
      .def("lenient_dtypes", lenient_dtypes)
      .def_prop_ro("written_inputs", written_inputs)
      .def_prop_ro("calling_convention", [](const Engine& engine) { return engine.model().calling_convention; })
      .def_prop_ro("input_types", input_types)
      .def_prop_ro("gpu", &Engine::gpu)
      .def_prop_ro("threads", &Engine::threads);
}

}  // namespace lowbeam::python
