#pragma once

#include <optional>

#include "tools/check/backend_under_test.h"
#include "tools/check/report.h"

namespace lowbeam::check {

/// For a call on which the backend disagrees with the reference evaluator: the first operation that diverges, the
/// stage at fault, and the fewest operations that show it. Nothing if all that happened is that a number near a tie was
/// rounded or compared the other way.
std::optional<Finding> locate_fault(const Model& model, const BackendUnderTest& backend,
                                    std::span<const Tensor> inputs);

}  // namespace lowbeam::check
