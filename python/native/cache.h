#pragma once

#include <nanobind/nanobind.h>

namespace lowbeam::python {

void define_cache(nanobind::module_& module);

}  // namespace lowbeam::python
