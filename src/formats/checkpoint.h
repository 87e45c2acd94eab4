// Weights that are stored apart from a program.
#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"

namespace lowbeam::formats {

/// `path` is a file of named tensors, the JSON index of a sharded one, or a folder that holds either.
/// The tensors are views of the mapped files.
std::vector<NamedTensor> read_checkpoint(const std::string& path);

}  // namespace lowbeam::formats
