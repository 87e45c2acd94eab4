#pragma once

#include <optional>
#include <span>

#include "tools/check/report.h"

namespace lowbeam::check {

/// The first float16 operation that gives an infinity or a NaN where float64 gives a number, if there is one, and the
/// modules to keep in float32 so that none does. The model is as it is before `precision` and `kept` are applied.
std::optional<Finding> find_overflow(const Model& model, std::string_view precision, std::vector<std::string> kept,
                                     std::span<const Tensor> inputs);

}  // namespace lowbeam::check
