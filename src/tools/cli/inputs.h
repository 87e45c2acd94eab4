#pragma once

#include <vector>

#include "model/compile.h"
#include "tools/cli/commands.h"

namespace lowbeam::cli {

/// The weights that `--weights` names. Their `files` also protect every other file that the command reads.
GivenWeights given_weights(const Arguments& arguments);

Model imported_model(const Arguments& arguments, const GivenWeights& weights);

Compilation with_options(const Model& model, const Arguments& arguments, const Target& target);

/// Reads the model, and applies the options.
Compilation compiled_model(const Arguments& arguments, const Target& target);

/// The name of the model's file, without its folders.
inline std::string name_of_model(const Arguments& arguments) {
  return arguments.model.substr(arguments.model.rfind('/') + 1);
}

/// Copies of the tensors in the file that `--inputs` names, or else of the model's example, or else made-up values.
/// Whatever was made up, converted or left out is noted on standard error.
std::vector<Tensor> given_inputs(const Model& model, const Arguments& arguments);

/// Inputs of the sizes that `--size` asks for. The given inputs are cut or repeated to fit, so that token ids stay
/// ids and masks stay masks; with none, they are zeros.
std::vector<Tensor> resized_inputs(const Model& model, const Arguments& arguments);

}  // namespace lowbeam::cli
