// TOSA 1.0 has few elementwise operators, no float division, and no integer wider than 32 bits.
#pragma once

#include <optional>

#include "ir/array.h"
#include "writers/common/program.h"

namespace lowbeam::mlir::tosa {

/// Leaves only the elementwise operations that TOSA has. A reciprocal is then the only float division, the base of a
/// power is not negative, and integer arithmetic is on int32 or int64.
ir::Graph spell_out_arithmetic(const ir::Graph& graph);

/// A `writers::FaultFinder`, for an int64 that is not proved to fit the int32 that stands for it.
std::optional<ir::Array> overflows_int32(ir::Value node, const ir::Arrays& in, const writers::Bounds& bounds);

/// Throws if an int64 constant or weight does not fit. The two extremes stand for those of int32.
void require_int32_constants(const writers::Program& program);

}  // namespace lowbeam::mlir::tosa
