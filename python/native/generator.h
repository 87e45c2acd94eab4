#pragma once

#include <nanobind/nanobind.h>

namespace lowbeam::python {

void define_generator(nanobind::module_& module);

}  // namespace lowbeam::python
