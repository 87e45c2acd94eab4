#pragma once

#include <string>

#include "writers/mlir/module.h"

namespace lowbeam::mlir::tosa {

/// Returns the text of `@main`, and adds its weights to the module.
std::string emit_function(const writers::Program& program, Module& module);

}  // namespace lowbeam::mlir::tosa
