#include "passes/raise/rotate_half.h"

namespace lowbeam::passes {
namespace {

Value unreshaped(Value value) { return value.is<ir::Reshape>() ? unreshaped(value.input()) : value; }

/// If `part` is the first (0) or second (1) half of the last axis of a value of this type, returns that value.
Value whole_of(Value part, const ir::Type& type, int half) {
  part = unreshaped(part);
  const auto* slice = part.as<ir::Slice>();
  if (slice == nullptr || part.input().type() != type || 2 * slice->length != type.shape.back()) return {};
  return *slice == ir::Slice{part.rank() - 1, half * slice->length, slice->length} ? part.input() : Value();
}

}  // namespace

Value raise_rotate_half(Rewriter& b, Value node) {
  const auto* concat = node.as<ir::Concat>();
  if (concat == nullptr || concat->axis != node.rank() - 1 || node.inputs().size() != 2) return {};
  const ir::Expr span = node.input(0).size(-1);
  const Value negated = unreshaped(node.input(0));
  if (!is_float(node.dtype()) || !span.is_constant() || span == 0 || !negated.is(UnaryKind::kNeg)) return {};
  Value x = whole_of(node.input(1), node.type(), 0);
  if (!x || x != whole_of(negated.input(), node.type(), 1)) return {};
  // Applied to the longer rows that the pairs were reshaped from, the node can fuse with its producer and its users.
  if (const Value rows = unreshaped(x); rows.rank() > 0 && sym::mod(rows.size(-1), 2 * span) == 0) x = rows;
  return b.reshape(b.emit(ir::RotateHalf{span.constant_term()}, {x}), node.shape());
}

}  // namespace lowbeam::passes
