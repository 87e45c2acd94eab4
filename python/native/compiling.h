#pragma once

#include <nanobind/nanobind.h>

namespace lowbeam::python {

/// The tables of options and targets, `CompileOptions`, `compile` and its `Compilation`.
void define_compiling(nanobind::module_& module);

}  // namespace lowbeam::python
