#pragma once

#include <nanobind/nanobind.h>

#include "ir/graph.h"

namespace lowbeam::python {

/// A graph as plain Python data, in the form that `lowbeam/_ir.py` declares. Sizes are text in Python's syntax.
nanobind::dict describe(const ir::Graph& graph);

}  // namespace lowbeam::python
