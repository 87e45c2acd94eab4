// lowbeam._native: flat lists of tensors in and out. The package around it adds the model's own signature.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "api/engine.h"
#include "api/export.h"
#include "arrays.h"
#include "aten/operators.h"
#include "base/error.h"
#include "base/text.h"
#include "graphs.h"

namespace lowbeam::python {
namespace {

namespace nb = nanobind;

/// Paths cross as bytes, since a file's name need not be UTF-8.
std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

Model load_model(const nb::bytes& path) {
  const std::string name = string_of(path);
  const nb::gil_scoped_release release;
  return Model::load(name);
}

Model import_model(const nb::bytes& json, const nb::dict& weights, std::map<std::string, std::string> size_names,
                   std::vector<std::string> signature, const nb::list& samples) {
  formats::ExportedProgram program = formats::read_exported_program({json.c_str(), json.size()});
  program.size_names = std::move(size_names);
  program.signature = std::move(signature);
  program.weight = [&](const std::string& name) {
    if (!weights.contains(name.c_str())) fail("it is a meta or fake tensor, or another that has no data of its own");
    return tensor_from(weights[name.c_str()]);
  };
  try {
    for (const nb::handle sample : samples) program.sample_inputs.push_back(tensor_from(sample));
  } catch (const Error&) {
    program.sample_inputs.clear();  // the importer has more to say about such an input
  }
  return Model::import(program);
}

std::vector<std::string> export_to(const Model& model, const nb::bytes& path, std::vector<std::string> decompose,
                                   std::optional<int> opset, std::optional<std::string> runtime,
                                   std::vector<std::string> input_names, std::vector<std::string> output_names,
                                   bool external_data, const nb::bytes& parameters) {
  const std::string name = string_of(path);
  const ExportOptions options{std::move(decompose),
                              opset,
                              std::move(runtime),
                              std::move(input_names),
                              std::move(output_names),
                              external_data,
                              parameters.size() == 0 ? std::nullopt : std::optional(string_of(parameters))};
  const nb::gil_scoped_release release;
  return export_model(model, name, options);
}

nb::dict fx_graph(const Model& model, const std::vector<std::string>& decompose) {
  return describe(optimize_for_fx(model, decompose));
}

nb::object copy_of_weight(const Model& model, const std::string& name) {
  return to_torch(model.weights.at(name).copy());
}

std::unique_ptr<Engine> compile(const Model& model, std::optional<int> threads) {
  const nb::gil_scoped_release release;
  return std::make_unique<Engine>(model, threads);
}

nb::list run(Engine& engine, const nb::list& arrays, bool gives_torch) {
  std::vector<Tensor> inputs;
  for (const nb::handle array : arrays) {
    try {
      inputs.push_back(tensor_from(array));
    } catch (const Error& error) {
      fail("input {}: {}", in_quotes(engine.signature().inputs().at(inputs.size()).name), error.what());
    }
  }
  std::vector<Tensor> outputs;
  {
    const nb::gil_scoped_release release;
    outputs = engine.run(inputs);
  }
  nb::list results;
  for (const Tensor& output : outputs) results.append(gives_torch ? to_torch(output) : to_numpy(output));
  return results;
}

nb::dict state(const Engine& engine, bool gives_torch) {
  nb::dict buffers;
  for (const NamedTensor& buffer : engine.state()) {
    buffers[buffer.name.c_str()] = gives_torch ? to_torch(buffer.tensor) : to_numpy(buffer.tensor);
  }
  return buffers;
}

void reset_state(Engine& engine, const nb::dict& given) {
  std::vector<NamedTensor> buffers;
  for (const auto [name, array] : given) buffers.push_back({nb::cast<std::string>(name), tensor_from(array)});
  engine.reset_state(buffers);
}

std::vector<bool> written_inputs(const Engine& engine) {
  std::vector<bool> flags;
  for (const ir::Input& input : engine.signature().inputs()) flags.push_back(input.written);
  return flags;
}

void save(const Engine& engine, const nb::bytes& path) {
  const std::string name = string_of(path);
  const nb::gil_scoped_release release;
  engine.save(name);
}

std::vector<std::string> input_types(const Engine& engine) {
  std::vector<std::string> types;
  for (const ir::Input& input : engine.signature().inputs()) {
    if (input.buffer.empty()) types.push_back(input.name + ": " + input.type.str());
  }
  return types;
}

std::map<std::string, std::string> operator_schemas() {
  std::map<std::string, std::string> schemas;
  for (const aten::Operators* table : {&aten::Operators::all(), &aten::Operators::on_complex()}) {
    for (const auto& [target, op] : table->by_target()) {
      schemas.emplace(target, (op->sharing == aten::Sharing::kNone ? "" : "view ") + op->schema.text);
    }
  }
  return schemas;
}

void define_error(nb::module_& module) {
  PyObject* type =
      PyErr_NewExceptionWithDoc("lowbeam.Error", "The base of everything that lowbeam raises.", nullptr, nullptr);
  module.attr("Error") = nb::handle(type);
  const auto translate = [](const std::exception_ptr& thrown, void* error_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      // A message may quote a damaged file, and so not be UTF-8.
      const nb::object message =
          nb::steal(PyUnicode_DecodeUTF8(error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
      PyErr_SetObject(static_cast<PyObject*>(error_type), message.ptr());
    }
  };
  nb::register_exception_translator(translate, type);
}

}  // namespace
}  // namespace lowbeam::python

NB_MODULE(_native, module) {        // NOLINT(performance-unnecessary-value-param)
  using namespace lowbeam;          // NOLINT(google-build-using-namespace)
  using namespace lowbeam::python;  // NOLINT(google-build-using-namespace)
  using nanobind::arg;

  nanobind::set_leak_warnings(false);  // an engine that lives until the interpreter exits is no fault
  define_error(module);
  module.attr("__version__") = LOWBEAM_VERSION;
  nanobind::class_<Engine>(module, "Engine")
      .def("run", run)
      .def("save", save)
      .def("state", state)
      .def("reset_state", reset_state)
      .def_prop_ro("written_inputs", written_inputs)
      .def_prop_ro("calling_convention", &Engine::calling_convention)
      .def_prop_ro("input_types", input_types)
      .def_prop_ro("threads", &Engine::threads);
  nanobind::class_<Model>(module, "Model")
      .def_static("load", load_model)
      .def_static("from_program", import_model)
      .def("compile", compile, arg("threads").none())
      .def("export", export_to, arg("path"), arg("decompose"), arg("opset").none(), arg("runtime").none(),
           arg("input_names"), arg("output_names"), arg("external_data"), arg("parameters"))
      .def("fx_graph", fx_graph)
      .def("copy_of_weight", copy_of_weight)
      .def_ro("calling_convention", &Model::calling_convention);
  module.def("operator_schemas", operator_schemas);
}
