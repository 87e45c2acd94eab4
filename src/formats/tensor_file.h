// Files of named tensors: .npz and .safetensors.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lowbeam::formats {

/// The content says which format it is.
std::vector<NamedTensor> read_tensor_file(const std::string& path);

/// The same, or an .npy file, whose array gets the first positional name.
std::vector<NamedTensor> read_input_file(const std::string& path);
/// What `numpy.savez` calls an array that it was given without a name: "arr_0".
std::string positional_name(size_t position);

/// The extension says which format to write.
bool is_tensor_file_name(std::string_view path);
void write_tensor_file(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace lowbeam::formats
