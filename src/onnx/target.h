#pragma once

#include "onnx/export.h"
#include "passes/legalize.h"

namespace lowbeam::onnx {

passes::Target target(const Options& options);

}  // namespace lowbeam::onnx
