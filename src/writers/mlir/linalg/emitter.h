#pragma once

#include <string>
#include <vector>

#include "writers/common/program.h"

namespace lowbeam::mlir::linalg {

struct Module {
  std::string text;
  /// Under the names by which the text refers to them.
  std::vector<NamedTensor> weights;
};

Module emit_module(const writers::Program& program, bool weights_are_parameters);

}  // namespace lowbeam::mlir::linalg
