#pragma once

#include "onnx/export.h"
#include "passes/legalize.h"

namespace lowbeam::onnx {

/// The target refers to `options`.
passes::Target target(const Options& options);

}  // namespace lowbeam::onnx
