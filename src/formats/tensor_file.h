// Files of named tensors: .npz, .safetensors, and for reading, a dict that `torch.save` wrote.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "base/tensor.h"

namespace lowbeam::formats {

/// `numpy.savez` calls the arrays that it is given without names "arr_0", "arr_1", ...
inline constexpr std::string_view kNameless = "arr_";

/// The content says which format it is. The tensors are views of the file, which joins `files`.
std::vector<NamedTensor> read_tensor_file(const std::string& path, InputFiles& files);

/// The same, or an .npy file, whose array counts as the first without a name. `is_wanted` is asked of every name, and
/// the arrays of an .npz file that it declines are not read, so they may hold anything.
std::vector<NamedTensor> read_input_file(const std::string& path, InputFiles& files,
                                         const std::function<bool(const std::string&)>& is_wanted);

/// The extension says which format to write.
bool is_tensor_file_name(std::string_view path);
void write_tensor_file(OutputFile& file, std::span<const NamedTensor> tensors);

}  // namespace lowbeam::formats
