// Weights that are stored apart from a program.
#pragma once

#include <string>
#include <vector>

#include "base/input_files.h"
#include "base/tensor.h"

namespace lowbeam::formats {

/// `path` is a file of named tensors, the JSON index of a sharded checkpoint, or a folder that holds either. The
/// tensors are views of the mapped files, which are added to `files`.
std::vector<NamedTensor> read_checkpoint(const std::string& path, InputFiles& files);

}  // namespace lowbeam::formats
