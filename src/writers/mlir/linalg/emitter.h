#pragma once

#include <string>
#include <vector>

#include "writers/common/program.h"

namespace lowbeam::mlir::linalg {

struct Module {
  std::string text;
  /// The weights, under the names that the text uses for them.
  std::vector<NamedTensor> weights;
};

Module emit_module(const writers::Program& program, bool weights_are_parameters);

}  // namespace lowbeam::mlir::linalg
