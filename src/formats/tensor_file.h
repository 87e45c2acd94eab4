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

/// Detects the format from the content. The tensors are views of the file, which is added to `files`.
std::vector<NamedTensor> read_tensor_file(const std::string& path, InputFiles& files);

/// Like `read_tensor_file`, but also accepts an .npy file, whose array is named "arr_0". `is_wanted` is called for
/// every name. The arrays of an .npz file that it rejects are not parsed, so they may hold anything.
std::vector<NamedTensor> read_input_file(const std::string& path, InputFiles& files,
                                         const std::function<bool(const std::string&)>& is_wanted);

/// The extension says which format to write.
bool is_tensor_file_name(std::string_view path);
void write_tensor_file(OutputFile& file, std::span<const NamedTensor> tensors);

}  // namespace lowbeam::formats
