// TOSA's convolutions and pools have their channels last. So each value is computed with its axes in the order that its
// operands come in, and is transposed only for a reader that needs another.
#pragma once

#include "writers/mlir/tosa/function.h"

namespace lowbeam::mlir::tosa {

/// For each node, the order of its axes as it is computed.
ir::PerValue<ir::Axes> choose_orders(const ir::Graph& graph);

/// Where `axes` lie among the axes of a value that is in this order.
inline ir::Axes places_of(const ir::Axes& axes, const ir::Axes& order) {
  return ir::permuted(ir::inverse_of(order), axes);
}

/// Transposes a value from one order of its axes to another.
inline Ssa reordered(Function& f, const Ssa& x, const ir::Axes& from, const ir::Axes& to) {
  return f.transpose(x, places_of(to, from));
}

}  // namespace lowbeam::mlir::tosa
