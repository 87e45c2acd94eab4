#pragma once

#include <nanobind/nanobind.h>

namespace lowbeam::python {

/// Adds the classes behind `lowbeam.check` and `lowbeam.inspect`.
void define_diagnosis(nanobind::module_& module);

}  // namespace lowbeam::python
