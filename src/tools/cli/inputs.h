#pragma once

#include <vector>

#include "model/model.h"
#include "tools/cli/commands.h"

namespace lowbeam::cli {

/// Those that `--weights` gives. Its `files` also protect all others that the command reads.
GivenWeights given_weights(const Arguments& arguments);

/// As `--precision`, `--keep-float32` and `--quantize` say.
Model given_model(const Arguments& arguments, const GivenWeights& weights);
inline Model given_model(const Arguments& arguments) { return given_model(arguments, given_weights(arguments)); }

/// That of its file, without the folders.
inline std::string name_of_model(const Arguments& arguments) {
  return arguments.model.substr(arguments.model.rfind('/') + 1);
}

/// Copies of those in the file that `--inputs` names, or else of the model's samples, or else made-up ones. Standard
/// error gets a note of what was made up, converted or left out.
std::vector<Tensor> given_inputs(const Model& model, const Arguments& arguments);

/// Inputs of the sizes that `--size` asks for. The given inputs are cut or repeated to fit, so that token ids stay
/// ids and masks stay masks; with none, they are zeros.
std::vector<Tensor> resized_inputs(const Model& model, const Arguments& arguments);

}  // namespace lowbeam::cli
