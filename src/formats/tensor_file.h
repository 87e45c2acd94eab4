// Files of named tensors: .npz and .safetensors.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lowbeam::formats {

/// The content says which format it is.
std::vector<NamedTensor> read_tensor_file(const std::string& path);

/// The extension says which format to write.
bool is_tensor_file_name(std::string_view path);
void write_tensor_file(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace lowbeam::formats
