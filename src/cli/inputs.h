#pragma once

#include <vector>

#include "api/model.h"
#include "cli/commands.h"

namespace lowbeam::cli {

/// With the weights that `--weights` gives, and as `--precision`, `--keep-float32` and `--quantize` say.
Model given_model(const Arguments& arguments);

/// That of its file, without the folders.
inline std::string name_of_model(const Arguments& arguments) {
  return arguments.model.substr(arguments.model.rfind('/') + 1);
}

/// Those of the file that `--inputs` names, or else the model's samples. A float or an integer of another width is
/// converted, with a note on standard error.
std::vector<Tensor> given_inputs(const Model& model, const Arguments& arguments);

/// Inputs of the sizes that `--size` asks for. The given inputs are cut or repeated to fit, so that token ids stay
/// ids and masks stay masks; with none, they are zeros.
std::vector<Tensor> resized_inputs(const Model& model, const Arguments& arguments);

}  // namespace lowbeam::cli
