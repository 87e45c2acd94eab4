#pragma once

#include "passes/lower/legalize.h"
#include "writers/onnx/export.h"

namespace lowbeam::onnx {

passes::Target target(const Options& options);

}  // namespace lowbeam::onnx
