#pragma once

#include <optional>
#include <span>

#include "tools/check/report.h"

namespace lowbeam::check {

/// Finds the first float16 operation that gives an infinity or a NaN where float64 gives a number, when the model is
/// compiled with these options. The finding lists the modules to keep in float32 so that no operation does.
std::optional<Finding> find_overflow(const Model& imported, CompileOptions options, std::span<const Tensor> inputs);

}  // namespace lowbeam::check
