#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "model/given_weights.h"

namespace lowbeam::python {

/// Paths cross as bytes, since a file's name need not be UTF-8.
inline std::string string_of(const nanobind::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Each source is a dict of arrays, or the path of a checkpoint with whether that may be partial.
GivenWeights weights_from(const nanobind::list& sources);

}  // namespace lowbeam::python
