#pragma once

#include <nanobind/nanobind.h>

namespace lowbeam::python {

void define_engine(nanobind::module_& module);

}  // namespace lowbeam::python
