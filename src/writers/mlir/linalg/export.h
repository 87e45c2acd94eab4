#pragma once

#include <string>

#include "base/output_file.h"
#include "passes/lower/legalize.h"

namespace lowbeam::mlir::linalg {

passes::Target target();

/// Writes MLIR with one function, `@main`, in Linalg on tensors. By default the weights are resources, and only
/// upstream dialects are used. If `parameters` names a safetensors file, the weights go there instead, as IREE
/// parameters in the scope "model".
void write_module(const ir::Graph& imported, const ir::Weights& weights, const passes::Target& legal_set,
                  OutputFiles& outputs, const std::string& path, const std::string& parameters);

}  // namespace lowbeam::mlir::linalg
