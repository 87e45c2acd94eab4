#pragma once

#include <string_view>

#include "passes/lower/legalize.h"

namespace lowbeam {

/// For "cpu", "cuda", "onnx", "tensorrt" or "linalg", with default options. It needs no GPU. Throws at any other name.
passes::Target target_named(std::string_view name, const ir::Graph& imported);

}  // namespace lowbeam
