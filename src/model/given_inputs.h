// The inputs of a call that the user gives as tensors by name, or in a file.
#pragma once

#include <string>
#include <vector>

#include "model/model.h"

namespace lowbeam {

/// What was converted or left out, as sentences for the user.
using InputNotes = std::vector<std::string>;

/// Copies of all the graph's inputs, in its order and its dtypes. State that is not given has its first value. Throws
/// if they do not fit the model.
std::vector<Tensor> complete_inputs(const Model& model, std::vector<NamedTensor> given, InputNotes& notes);

/// The same from an .npy, .npz or .safetensors file.
std::vector<Tensor> inputs_in_file(const Model& model, const std::string& path, InputNotes& notes);

/// The files of these calls. A folder stands for all such files in it.
std::vector<std::string> files_of_calls(const std::vector<std::string>& paths);

/// The inputs of each call in those files, and then of each in `in_memory`, which has the caller's inputs in order.
/// Errors name the call as one of `option`.
Calls read_calls(const Model& model, const std::vector<std::string>& paths, const Calls& in_memory,
                 std::string_view option);

}  // namespace lowbeam
