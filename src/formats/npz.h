#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lowbeam::formats {

/// In either byte order, and in C or Fortran order. A complex array gets a last axis for its parts.
Tensor read_npy(const Bytes& file);
std::vector<NamedTensor> read_npz(const Bytes& file);
void write_npz(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace lowbeam::formats
