#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lowbeam::formats {

std::vector<NamedTensor> read_npz(const Bytes& file);
void write_npz(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace lowbeam::formats
