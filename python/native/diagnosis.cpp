#include "diagnosis.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "aten/origin.h"
#include "base/output_file.h"
#include "ir/signature.h"
#include "model/given_inputs.h"
#include "reference/evaluate.h"
#include "sources.h"
#include "tools/check/checker.h"
#include "tools/check/made_up_inputs.h"
#include "tools/inspect/inspection.h"

namespace lowbeam::python {
namespace {

namespace nb = nanobind;
using check::Checker;
using check::Finding;

/// Tensors that stay on this side, for Python to hand back.
struct Inputs {
  std::vector<Tensor> tensors;
};

std::vector<Tensor> tensors_from(const nb::handle arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) tensors.push_back(tensor_from(array));
  return tensors;
}

nb::list arrays_from(std::span<const Tensor> tensors, nb::object (*convert)(const Tensor&)) {
  nb::list arrays;
  for (const Tensor& tensor : tensors) arrays.append(convert(tensor.copy()));
  return arrays;
}

/// What goes wrong in a consumer is a result of the check, but an interrupt is not.
auto guarded(const auto& call) {
  try {
    return call();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    fail("{}", nb::str(error.value()).c_str());
  }
}

check::BackendUnderTest backend_for(const Compilation& compiled, const nb::object& consume) {
  if (consume.is_none()) return check::BackendUnderTest::engine(compiled);
  return check::BackendUnderTest::file(compiled, [consume](const Compilation& part) -> check::Runner {
    return
        [run = guarded([&] { return consume(nb::cast(part, nb::rv_policy::copy)); })](std::span<const Tensor> inputs) {
          return guarded([&] { return tensors_from(run(arrays_from(inputs, to_numpy))); });
        };
  });
}

void make_checker(Checker* place, const Model& model, const Compilation& compiled, const nb::object& consume,
                  const nb::object& given) {
  std::vector<Tensor> examples = given.is_none() ? model.sample_inputs : tensors_from(given);
  const size_t count = ir::Signature(model.graph).caller_count();
  const bool makes_up_inputs = examples.size() != count;
  if (makes_up_inputs && model.example_shapes.size() != count) fail("the model has no example inputs to check it with");
  if (makes_up_inputs) examples = check::made_up_inputs(model.graph, model.example_shapes);
  for (const NamedTensor& buffer : model.initial_state()) examples.push_back(buffer.tensor);
  new (place) Checker(model, compiled, backend_for(compiled, consume), examples);
  if (makes_up_inputs) place->report.reference += ", on made-up inputs";
}

std::vector<Inputs> calls(const Checker& checker, int64_t bytes, int64_t flops) {
  std::vector<Inputs> all;
  for (std::vector<Tensor>& tensors : checker.calls({bytes, flops})) all.push_back({std::move(tensors)});
  return all;
}

std::optional<std::string> check_against(Checker& checker, const Inputs& inputs, const nb::list& expected) {
  const std::optional<check::Difference> difference = checker.check(inputs.tensors, tensors_from(expected));
  return difference ? std::optional(difference->description) : std::nullopt;
}

std::optional<std::string> difference(const nb::list& actual, const nb::list& expected, double tolerance) {
  const check::Difference found = check::compare(tensors_from(actual), tensors_from(expected));
  return found.error > tolerance ? std::optional(found.description) : std::nullopt;
}

nb::list evaluate(const Model& model, const nb::list& inputs) {
  return arrays_from(reference::evaluate(model.graph, tensors_from(inputs), model.weights), to_torch);
}

std::vector<std::string> origin_of(const std::string& target, const std::string& modules, const std::string& trace) {
  const ir::Origin origin = aten::origin_of({target, {}, {}, trace, modules});
  return {origin.op, origin.module, origin.line};
}

void measure_loss(Checker& checker, const Model& model, const nb::list& files, const nb::list& calls,
                  const nb::callable& on_progress) {
  std::vector<std::string> paths;
  for (const nb::handle file : files) paths.push_back(string_of(nb::cast<nb::bytes>(file)));
  checker.measure_loss(read_calls(model, paths, calls_from(calls), "examples"),
                       [&](const std::string& step) { on_progress(step); });
}

void define_loss(nb::module_& module) {
  using check::Loss;
  nb::class_<Loss::Output>(module, "OutputLoss")
      .def_ro("name", &Loss::Output::name)
      .def_ro("error", &Loss::Output::error)
      .def_ro("agreement", &Loss::Output::agreement);
  nb::class_<Loss::Layer>(module, "LayerLoss")
      .def_ro("module", &Loss::Layer::module)
      .def_ro("weight", &Loss::Layer::weight)
      .def_ro("error", &Loss::Layer::error);
  nb::class_<Loss>(module, "Loss")
      .def_ro("error", &Loss::error)
      .def_ro("outputs", &Loss::outputs)
      .def_ro("layers", &Loss::layers)
      .def_ro("keep_float32", &Loss::keep_float32)
      .def_ro("error_if_kept", &Loss::error_if_kept)
      .def("__repr__", &Loss::str);
}

void define_check(nb::module_& module) {
  nb::class_<Inputs>(module, "Inputs").def("tensors", [](const Inputs& inputs) {
    return arrays_from(inputs.tensors, to_torch);
  });
  nb::class_<Finding>(module, "Finding")
      .def_ro("stage", &Finding::stage)
      .def_prop_ro("operator", [](const Finding& finding) { return finding.origin.op; })
      .def_prop_ro("module", [](const Finding& finding) { return finding.origin.module; })
      .def_prop_ro("line", [](const Finding& finding) { return finding.origin.line; })
      .def_ro("sizes", &Finding::sizes)
      .def_ro("error", &Finding::error)
      .def_ro("remedy", &Finding::remedy)
      .def_ro("keep_float32", &Finding::keep_float32)
      .def_ro("reproducer_nodes", &Finding::reproducer_nodes)
      .def_prop_ro(
          "reproducer", [](const Finding& finding) { return finding.reproducer; }, nb::rv_policy::copy)
      .def("__str__", &Finding::str);
  nb::class_<check::Trial>(module, "Trial")
      .def_ro("sizes", &check::Trial::sizes)
      .def_ro("outcome", &check::Trial::outcome)
      .def_ro("detail", &check::Trial::detail);
  define_loss(module);
  nb::class_<check::Report>(module, "Report")
      .def_ro("trials", &check::Report::trials)
      .def_ro("findings", &check::Report::findings)
      .def_prop_ro(
          "loss", [](const check::Report& report) { return report.loss; }, nb::rv_policy::copy)
      .def_prop_ro("passed", &check::Report::passed)
      .def("__str__", &check::Report::str);
  nb::class_<Checker>(module, "Checker")
      .def("__init__", make_checker, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("calls", calls)
      .def("check", [](Checker& checker, const Inputs& inputs) { checker.check(inputs.tensors); })
      .def("check_against", check_against)
      .def("add_trial", [](Checker& checker, const Inputs& inputs, const std::string& outcome,
                           const std::string& detail) { checker.add(inputs.tensors, outcome, detail); })
      .def("add_finding",
           [](Checker& checker, const std::string& stage, const std::vector<std::string>& place,
              const std::string& error, const std::string& remedy, int64_t nodes) {
             checker.add({stage, {place.at(0), place.at(1), place.at(2)}, "", error, remedy, {}, std::nullopt, nodes});
           })
      .def("measure_loss", measure_loss)
      .def("set_reference", [](Checker& checker, const std::string& name) { checker.report.reference = name; })
      .def_prop_ro("tolerance", &Checker::tolerance)
      .def("report", [](const Checker& checker) { return checker.report; });
  module.def("difference", difference);
  module.def("evaluate", evaluate);
  module.def("origin_of", origin_of);
}

}  // namespace

void define_diagnosis(nb::module_& module) {
  using inspect::Inspection;
  define_check(module);
  // The error that carries one may be pickled, as by a pool of processes. It then arrives with an empty tuple.
  nb::class_<ir::Obstructed>(module, "FailedImport").def("__reduce__", [](const ir::Obstructed& /*self*/) {
    return nb::make_tuple(nb::tuple().type(), nb::tuple());
  });
  nb::class_<Inspection>(module, "Inspection")
      .def_static("of", nb::overload_cast<const Compilation&>(&Inspection::of))
      .def_static("of", nb::overload_cast<const ir::Obstructed&, const CompileOptions&>(&Inspection::of))
      .def("text", &Inspection::text)
      .def("json", [](const Inspection& inspection) { return inspection.json().str(); })
      .def("save_html",
           [](const Inspection& inspection, const nb::bytes& path, const std::string& title, const InputFiles& inputs) {
             write_file({path.c_str(), path.size()}, inspection.html(title), inputs);
           });
}

}  // namespace lowbeam::python
