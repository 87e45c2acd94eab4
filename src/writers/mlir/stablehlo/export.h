#pragma once

#include <string>

#include "base/output_file.h"
#include "passes/lower/legalize.h"

namespace lowbeam::mlir::stablehlo {

passes::Target target();

/// Writes MLIR with one function, `@main`, in StableHLO alone. Every size in it follows from the shapes of the inputs,
/// in the operations that StableHLO's shape refinement evaluates.
void write_module(const ir::Graph& imported, const ir::Weights& weights, const passes::Target& legal_set,
                  OutputFiles& outputs, const std::string& path);

}  // namespace lowbeam::mlir::stablehlo
