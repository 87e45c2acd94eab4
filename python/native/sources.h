#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

#include "base/tensor.h"

namespace lowbeam::python {

/// Paths cross as bytes, since a file's name need not be UTF-8.
inline std::string string_of(const nanobind::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Each source is the path of a checkpoint, or a dict of arrays.
std::vector<NamedTensor> weights_from(const nanobind::list& sources);

}  // namespace lowbeam::python
