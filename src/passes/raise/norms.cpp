#include "passes/raise/norms.h"

#include "ir/statistics.h"
#include "passes/match.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

using enum BinaryKind;

/// Returns the averaged value if `node` is a mean over the last axis, and null otherwise.
Value match_row_mean(Value node) {
  const std::optional<WithNumber> quotient = match_with_number(node, kDiv);
  const Value x = quotient ? match_row_reduction(quotient->operand, ReduceKind::kSum) : Value();
  return x && x.size(-1).is_constant() && static_cast<double>(x.size(-1).constant_term()) == quotient->number ? x
                                                                                                              : Value();
}

/// Whether `node` is `mean(x * x)`, or else `var(y)` where `x` is `y - mean(y)`.
bool is_mean_square(Rewriter& b, Value node, Value x) {
  if (const Value squares = match_row_mean(node)) return squares.is(kMul) && squares.inputs() == std::vector{x, x};
  const Value y = x.is(kSub) ? match_row_mean(unbroadcast(x.input(1))) : Value();
  return y && y == x.input(0) && node.is(kDiv) && node == ir::variance({b, y}, {y.rank() - 1}, 0).value();
}

/// Returns epsilon if `divisor` is `root(mean(x * x) + epsilon)`, broadcast along the rows.
std::optional<double> match_root_mean_square(Rewriter& b, Value divisor, UnaryKind root, Value x) {
  if (!divisor.is<ir::Broadcast>() || !divisor.input().is(root)) return std::nullopt;
  const std::optional<WithNumber> sum = match_with_number(divisor.input().input(), kAdd);
  return sum && is_mean_square(b, sum->operand, x) ? std::optional(sum->number) : std::nullopt;
}

// x * rsqrt(mean(x * x) + epsilon), x / sqrt(mean(x * x) + epsilon) -> rms_norm(x)
Value raise_rms_norm(Rewriter& b, Value node) {
  if (!node.is(kMul) && !node.is(kDiv)) return {};
  const UnaryKind root = node.is(kMul) ? UnaryKind::kRsqrt : UnaryKind::kSqrt;
  for (int side = 0; side < (node.is(kMul) ? 2 : 1); ++side) {
    const Value x = node.input(side);
    if (const std::optional<double> epsilon = match_root_mean_square(b, node.input(1 - side), root, x)) {
      return b.emit(ir::Norm{.centered = false, .epsilon = *epsilon}, {x});
    }
  }
  return {};
}

// rms_norm(x - mean(x)) -> layer_norm(x)
Value raise_layer_norm(Rewriter& b, Value node) {
  const auto* norm = node.as<ir::Norm>();
  if (norm == nullptr || norm->centered || !node.input().is(kSub)) return {};
  std::vector<Value> inputs = node.inputs();
  inputs[0] = node.input().input(0);
  if (match_row_mean(unbroadcast(node.input().input(1))) != inputs[0]) return {};
  return b.emit(ir::Norm{.centered = true, .epsilon = norm->epsilon}, inputs);
}

}  // namespace

ir::Graph raise_norms(const ir::Graph& graph) {
  return rewrite(graph, std::vector<Rule>{raise_rms_norm, raise_layer_norm});
}

}  // namespace lowbeam::passes
