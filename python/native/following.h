// What following a live module needs at every call, or at every step of a trace, and Python would do too slowly.
#pragma once

#include <nanobind/nanobind.h>

namespace lowbeam::python {

void define_following(nanobind::module_& module);

}  // namespace lowbeam::python
