// Files of named tensors: .npz and .safetensors.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lowbeam::formats {

/// `numpy.savez` calls the arrays that it is given without names "arr_0", "arr_1", ...
inline constexpr std::string_view kNameless = "arr_";

/// The content says which format it is.
std::vector<NamedTensor> read_tensor_file(const std::string& path);

/// The same, or an .npy file, whose array counts as the first without a name.
std::vector<NamedTensor> read_input_file(const std::string& path);

/// The extension says which format to write.
bool is_tensor_file_name(std::string_view path);
void write_tensor_file(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace lowbeam::formats
