#include "compiling.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "graphs.h"
#include "model/compile.h"
#include "passes/quantize/precision.h"
#include "sources.h"

namespace lowbeam::python {
namespace {

namespace nb = nanobind;

/// `library` is a loaded library whose OpenMP threads the engine is to use.
void embed(CompileOptions& options, const nb::bytes& library, bool shares_weights) {
  options.embedding = {.is_part = true,
                       .shares_weights = shares_weights,
                       .borrowed_threads = cpu::open_mp_threads_of(string_of(library))};
}

/// `on_progress` is Python code, so Ctrl-C raises in it.
Compilation compile_model(const Model& model, CompileOptions options, const Target& target, const nb::list& calibration,
                          const nb::callable& on_progress) {
  options.calibration_calls = calls_from(calibration);
  options.on_progress = [&](const std::string& step) {
    const nb::gil_scoped_acquire acquire;
    on_progress(step);
  };
  const nb::gil_scoped_release release;
  return compile(model, options, target_named(target.name));  // Python holds a copy, which may not last
}

void define_tables(nb::module_& module) {
  using enum Option::Type;
  nb::enum_<Option::Type>(module, "OptionType")
      .value("FLAG", kFlag)
      .value("INTEGER", kInteger)
      .value("BYTES", kBytes)
      .value("TEXT", kText)
      .value("PATH", kPath)
      .value("NAMES", kNames)
      .value("PATHS", kPaths)
      .value("SIZES", kSizes);
  nb::class_<Option>(module, "Option")
      .def_ro("name", &Option::name)
      .def_ro("type", &Option::type)
      .def_ro("targets", &Option::targets)
      .def_ro("help", &Option::help)
      .def_ro("example", &Option::example)
      .def_ro("changes_model", &Option::changes_model);
  nb::class_<Target>(module, "Target")
      .def_ro("name", &Target::name)
      .def_ro("extension", &Target::extension)
      .def_prop_ro("kind", [](const Target& target) -> unsigned { return target.kind; });
  module.def("option_table", [] { return std::vector(option_table().begin(), option_table().end()); });
  module.def("target_table", [] { return std::vector(target_table().begin(), target_table().end()); });
}

}  // namespace

void define_compiling(nb::module_& module) {
  define_tables(module);
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def(nb::init())
      .def("set", [](CompileOptions& options, std::string_view name,
                     const nb::bytes& value) { options.set(name, string_of(value)); })
      .def("embed", embed)
      .def_prop_ro("gpu", &CompileOptions::gpu)
      .def("choose_target", [](const CompileOptions& options, unsigned kinds) { return choose_target(options, kinds); })
      .def("choose_target_for_file", [](const CompileOptions& options, const nb::bytes& path) {
        return choose_target_for_file(options, string_of(path));
      });
  nb::class_<Compilation>(module, "Compilation")
      .def_ro("model", &Compilation::model)
      .def("optimized_graph", [](const Compilation& compiled) { return describe(compiled.optimized()); })
      .def("write", [](const Compilation& compiled, const nb::bytes& path) {
        const std::string name = string_of(path);
        const nb::gil_scoped_release release;
        return compiled.write(name);
      });
  module.def("compile", compile_model);
  module.def("is_within", passes::is_within);
}

}  // namespace lowbeam::python
