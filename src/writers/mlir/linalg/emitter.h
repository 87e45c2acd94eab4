#pragma once

#include <string>
#include <vector>

#include "writers/common/program.h"

namespace lowbeam::linalg {

struct Module {
  std::string text;
  /// Under the names by which the text refers to them.
  std::vector<NamedTensor> weights;
};

Module emit_module(const emit::Program& program, bool weights_are_parameters);

}  // namespace lowbeam::linalg
