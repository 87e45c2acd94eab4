// Weights that are stored apart from a program.
#pragma once

#include <string>
#include <vector>

#include "base/input_files.h"
#include "base/tensor.h"

namespace lowbeam::formats {

/// `path` is a file of named tensors, the JSON index of a sharded one, or a folder that holds either.
/// The tensors are views of the mapped files, which join `files`.
std::vector<NamedTensor> read_checkpoint(const std::string& path, InputFiles& files);

}  // namespace lowbeam::formats
