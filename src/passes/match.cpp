#include "passes/match.h"

namespace lowbeam::passes {

std::optional<WithNumber> match_with_number(ir::Value node, BinaryKind kind) {
  if (!node.is(kind)) return std::nullopt;
  if (const std::optional<double> number = node.input(1).number()) return WithNumber{node.input(0), *number};
  const std::optional<double> number = node.input(0).number();
  if (!number || (kind != BinaryKind::kAdd && kind != BinaryKind::kMul)) return std::nullopt;
  return WithNumber{node.input(1), *number};
}

std::optional<WithNumber> match_scaling(ir::Value node) {
  if (const std::optional<WithNumber> quotient = match_with_number(node, BinaryKind::kDiv);
      quotient && is_float(node.dtype())) {
    return WithNumber{quotient->operand, 1 / quotient->number};
  }
  return match_with_number(node, BinaryKind::kMul);
}

ir::Value match_row_reduction(ir::Value node, ReduceKind kind) {
  const auto* reduce = node.as<ir::Reduce>();
  return reduce != nullptr && *reduce == ir::Reduce{kind, {node.rank() - 1}} ? node.input() : ir::Value();
}

}  // namespace lowbeam::passes
