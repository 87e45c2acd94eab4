#pragma once

#include <string>
#include <vector>

#include "base/output_file.h"
#include "passes/lower/legalize.h"

namespace lowbeam::mlir::tosa {

/// Writes MLIR with one function, `@main`, in TOSA 1.0. Returns a note for each way in which the file is less precise
/// than the model.
std::vector<std::string> write_module(const ir::Graph& imported, const ir::Weights& weights,
                                      const passes::Target& legal_set, OutputFiles& outputs, const std::string& path);

}  // namespace lowbeam::mlir::tosa
