// lowbeam._native: flat lists of tensors in and out. The package around it adds the model's own signature.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "appending.h"
#include "arrays.h"
#include "aten/calling_convention.h"
#include "aten/operators.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "cache.h"
#include "compiling.h"
#include "diagnosis.h"
#include "engine.h"
#include "following.h"
#include "generator.h"
#include "ir/obstacles.h"
#include "model/batching.h"
#include "model/gpu.h"
#include "model/quantized_checkpoint.h"
#include "sources.h"

namespace lowbeam::python {
namespace {

namespace nb = nanobind;

/// Matches the given weights to those of a model that is in several parts. `types` has the dtype and shape of each
/// weight that the model uses, and `names` and `state_dict_names` are as in a `Model`.
nb::dict matched_weights(const nb::list& sources, const std::map<std::string, std::pair<std::string, Extents>>& types,
                         const WeightNames& names, const std::set<std::string>& state_dict_names, bool is_strict) {
  WeightTypes known;
  for (const auto& [name, type] : types) {
    const std::optional<DType> dtype = dtype_named(type.first);
    if (dtype) known.emplace(name, ir::Type{*dtype, {type.second.begin(), type.second.end()}});
  }
  const GivenWeights given = weights_from(sources);
  QuantizedCheckpoint(given, {}).refuse_others(names);
  require_whole(given, names, state_dict_names);
  nb::dict weights;
  for (const auto& [name, tensor] :
       match_weights(given.tensors, known, names, is_strict ? UnexpectedKeys::kRefuse : UnexpectedKeys::kIgnore)) {
    weights[name.c_str()] = to_torch(tensor.bytes().is_mapped_file() ? tensor.copy() : tensor.dense());
  }
  given.files.require_unchanged();
  return weights;
}

Model load_model(const nb::bytes& path, const nb::list& sources, const CompileOptions& options) {
  const std::string name = string_of(path);
  const GivenWeights given = weights_from(sources);
  const nb::gil_scoped_release release;
  return Model::load(name, given, options);
}

std::string calling_convention(const nb::bytes& json, std::vector<std::string> signature) {
  formats::ExportedProgram program = formats::read_exported_program({json.c_str(), json.size()});
  program.signature = std::move(signature);
  return aten::calling_convention_of(program);
}

Model import_model(const nb::bytes& json, const nb::dict& weights,
                   const std::map<std::string, std::vector<std::string>>& wrapped,
                   std::map<std::string, std::string> size_names, std::vector<std::string> signature,
                   const nb::list& samples, const nb::list& sources, const CompileOptions& options) {
  formats::ExportedProgram program = formats::read_exported_program({json.c_str(), json.size()});
  program.size_names = std::move(size_names);
  program.signature = std::move(signature);
  program.weight = [&](const std::string& name) {
    if (!weights.contains(name.c_str())) {
      fail("it is a meta or fake tensor, or another that has no data of its own; give its value with weights=");
    }
    return tensor_from(weights[name.c_str()]);
  };
  program.wrapped_in = [&](const std::string& name) {
    return wrapped.contains(name) ? wrapped.at(name) : std::vector<std::string>();
  };
  try {
    for (const nb::handle sample : samples) program.sample_inputs.push_back(tensor_from(sample));
  } catch (const Error&) {
    program.sample_inputs.clear();  // the importer has more to say about such an input
  }
  return Model::import(program, weights_from(sources), options);
}

nb::object copy_of_weight(const Model& model, const std::string& name) {
  const Tensor copy = model.weights.at(name).copy();
  model.files.require_unchanged();
  return to_torch(copy);
}

std::optional<nb::bytes> attachment(const Model& model, const std::string& name) {
  const auto found = model.attachments.find(name);
  if (found == model.attachments.end()) return std::nullopt;
  return nb::bytes(found->second.data(), found->second.size());
}

void look_for_cuda(const nb::list& folders) {
  std::vector<std::string> paths;
  for (const nb::handle folder : folders) paths.push_back(string_of(nb::cast<nb::bytes>(folder)));
  look_for_cuda_in(paths);
}

InputFiles closed(InputFiles files) {
  files.close();
  return files;
}

/// The input files that a model would have had, if it could have been imported. `path` is empty for a module.
InputFiles files_of(const nb::bytes& path, const nb::list& sources) {
  InputFiles files = closed(weights_from(sources).files);
  files.protect(string_of(path));
  return files;
}

std::vector<std::string> state_names(const Model& model) {
  std::vector<std::string> names;
  for (const ir::Value input : ir::written_inputs(model.graph)) {
    if (const std::string name = ir::weight_name(input); !name.empty()) names.push_back(name);
  }
  return names;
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

template <class Thrown>
void translate(PyObject* type) {
  const auto raise = [](const std::exception_ptr& thrown, void* error_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Thrown& error) {
      const char* text = std::is_same_v<Thrown, std::bad_alloc> ? "out of memory" : error.what();
      // A message may quote a damaged file, and so not be UTF-8.
      const nb::object message =
          nb::steal(PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "replace"));
      const nb::object raised = nb::handle(static_cast<PyObject*>(error_type))(message);
      if constexpr (std::is_same_v<Thrown, ir::Obstructed>) {
        raised.attr("failed_import") = nb::cast(error, nb::rv_policy::copy);
      }
      PyErr_SetObject(static_cast<PyObject*>(error_type), raised.ptr());
    }
  };
  nb::register_exception_translator(raise, type);
}

/// `name` is where pickle can find it.
template <class Thrown>
PyObject* define_error(nb::module_& module, const std::string& name, const char* meaning, PyObject* base) {
  PyObject* type = PyErr_NewExceptionWithDoc(name.c_str(), meaning, base, nullptr);
  module.attr(name.substr(name.rfind('.') + 1).c_str()) = nb::handle(type);
  translate<Thrown>(type);
  return type;
}

/// Python chooses the class, which depends on whether torch is loaded.
void translate_linalg_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const LinAlgError& error) {
      const nb::object raised =
          nb::module_::import_("lowbeam._runtime.errors").attr("linalg_error")(nb::bytes(error.what()));
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    }
  });
}

}  // namespace
}  // namespace lowbeam::python

NB_MODULE(_native, module) {        // NOLINT(performance-unnecessary-value-param)
  using namespace lowbeam;          // NOLINT(google-build-using-namespace)
  using namespace lowbeam::python;  // NOLINT(google-build-using-namespace)

  nanobind::set_leak_warnings(false);  // an engine that lives until the interpreter exits is no fault
  PyObject* error =
      define_error<Error>(module, "lowbeam.Error", "The base of everything that lowbeam raises.", nullptr);
  define_error<Mismatch>(module, "lowbeam._native.Mismatch", "A call that the model was not exported for.", error);
  define_error<SharedInputs>(module, "lowbeam._native.SharedInputs", "An input that is written to shares its memory.",
                             error);
  send_warnings_to([](const std::string& message) {
    const nanobind::gil_scoped_acquire acquire;
    nanobind::module_::import_("logging").attr("getLogger")("lowbeam").attr("warning")("%s", message.c_str());
  });
  translate_linalg_errors();
  translate<ir::Obstructed>(error);
  translate<std::bad_alloc>(error);
  module.attr("__version__") = LOWBEAM_VERSION;
  define_compiling(module);
  define_engine(module);
  nanobind::class_<InputFiles>(module, "InputFiles").def_static("of", files_of);
  nanobind::class_<Model>(module, "Model")
      .def_static("load", load_model)
      .def_static("from_program", import_model)
      .def("save_with_example",
           [](const Model& model, const nb::bytes& path) { model.save(string_of(path), {.keeps_example = true}); })
      .def("attachment", attachment)
      .def("attach", [](Model& model, const std::string& name,
                        const nb::bytes& content) { model.attachments[name] = string_of(content); })
      .def("batch_obstacle", [](const Model& model) { return batch_limit_of(model.graph).obstacle; })
      .def("copy_of_weight", copy_of_weight)
      .def_prop_ro("files", [](const Model& model) { return closed(model.files); })
      .def_prop_ro("state_names", state_names)
      .def_ro("calling_convention", &Model::calling_convention);
  define_cache(module);
  define_following(module);
  define_appending(module);
  define_diagnosis(module);
  define_generator(module);
  module.def("attachments_of", [](const nb::bytes& path) { return formats::attachment_names(string_of(path)); });
  module.def("look_for_cuda", look_for_cuda);
  module.def("matched_weights", matched_weights);
  module.def("calling_convention", calling_convention);
  module.def("operator_schemas", operator_schemas);
}
