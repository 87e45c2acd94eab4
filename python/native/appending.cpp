#include "appending.h"

#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "ir/signature.h"
#include "model/model.h"
#include "passes/decode/appending.h"

namespace lowbeam::python {
namespace {

namespace nb = nanobind;

/// Makes a model append in place, and remembers what its calls were like before.
class Appends {
 public:
  Appends(Model& model, const std::vector<size_t>& candidates)
      : all_(passes::find_appends(model.graph, candidates)), signature_(model.graph) {
    for (const passes::Append& append : all_) lengths_.push_back(model.graph.outputs[append.output].size(append.axis));
    if (!all_.empty()) model.graph = passes::append_in_place(model.graph, all_);
  }

  const std::vector<passes::Append>& all() const { return all_; }

  /// The length of each output along its axis, for a call of the model as it was. Throws if the call does not fit.
  Extents lengths(const nb::list& arrays) const {
    std::vector<Tensor> inputs;
    for (const nb::handle array : arrays) inputs.push_back(tensor_anywhere_from(array));
    return signature_.sizes_of(inputs).evaluate(lengths_);
  }

 private:
  std::vector<passes::Append> all_;
  ir::Signature signature_;
  ir::Shape lengths_;
};

}  // namespace

void define_appending(nb::module_& module) {
  nb::class_<passes::Append>(module, "Append")
      .def_ro("input", &passes::Append::input)
      .def_ro("output", &passes::Append::output)
      .def_ro("axis", &passes::Append::axis);
  nb::class_<Appends>(module, "Appends")
      .def(nb::init<Model&, const std::vector<size_t>&>())
      .def_prop_ro("all", &Appends::all, nb::rv_policy::copy)
      .def("lengths", &Appends::lengths);
}

}  // namespace lowbeam::python
