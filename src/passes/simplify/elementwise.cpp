#include <algorithm>

#include "passes/match.h"
#include "passes/simplify/simplify.h"
#include "reference/evaluate.h"

namespace lowbeam::passes {
namespace {

using enum BinaryKind;

bool is_constant(Value value) { return value.is<ir::Constant>(); }

Value fold_constants(Rewriter& b, Value node) {
  if (!ir::is_elementwise(node.op()) || !std::ranges::all_of(node.inputs(), is_constant)) return {};
  // Integer division by zero is not folded: it is an error only if the tensor turns out to be non-empty.
  if ((node.is(kDiv) || node.is(kRem)) && !is_float(node.dtype()) && node.input(1).number() == 0) return {};
  std::vector<Value> scalars;
  std::vector<Tensor> elements;
  for (const Value input : node.inputs()) {
    scalars.push_back(b.constant(input.as<ir::Constant>()->value));
    elements.push_back(Tensor::filled(input.as<ir::Constant>()->value, {}));
  }
  return b.constant(reference::evaluate_node(b.emit(node.op(), scalars), elements).at(0), node.shape());
}

// x * 1, x / 1, x and true -> x. Adding 0 is dropped only for integers, because it turns -0.0 into 0.0.
Value drop_neutral_operand(Rewriter& /*b*/, Value node) {
  if (!node.is<ir::Binary>()) return {};
  const bool is_bool = node.dtype() == DType::kBool;
  std::optional<double> neutral;
  if (node.is(kMul) || node.is(kDiv) || (node.is(kAnd) && is_bool)) neutral = 1;
  if ((node.is(kAdd) || node.is(kSub) || node.is(kOr)) && !is_float(node.dtype())) neutral = 0;
  if (!neutral) return {};
  if (node.input(1).number() == neutral) return node.input(0);
  return node.input(0).number() == neutral && !node.is(kDiv) && !node.is(kSub) ? node.input(1) : Value();
}

// x != x -> false, x == x -> true, where x cannot be NaN.
Value fold_self_comparison(Rewriter& b, Value node) {
  if ((!node.is(kEqual) && !node.is(kNotEqual)) || node.input(0) != node.input(1)) return {};
  return is_float(node.input().dtype()) ? Value() : b.constant_like(node, node.is(kEqual) ? 1 : 0);
}

// 0 <= iota -> true. Libraries write this to mean "every query". Unfolded, it gives a padding mask a row per query.
Value fold_sign_of_position(Rewriter& b, Value node) {
  if (!node.is(kLessEqual) || node.input(0).number().value_or(1) > 0) return {};
  Value positions = node.input(1);
  while (ir::is_view(positions.op())) positions = positions.input();
  return positions.is<ir::Iota>() ? b.constant_like(node, 1) : Value();
}

// not(not(x)) -> x
Value drop_double_negation(Rewriter& /*b*/, Value node) {
  return node.is(UnaryKind::kNot) && node.input().is(UnaryKind::kNot) ? node.input().input() : Value();
}

// select(true, a, b) -> a;  select(not(c), a, b) -> select(c, b, a)
Value simplify_select(Rewriter& b, Value node) {
  if (!node.is<ir::Select>()) return {};
  const Value condition = node.input(0);
  if (is_constant(condition)) return node.input(condition.number() != 0 ? 1 : 2);
  return condition.is(UnaryKind::kNot) ? b.select(condition.input(), node.input(2), node.input(1)) : Value();
}

// cast(cast(x, wider)) -> cast(x), where the first cast is lossless. A cast that rounds is never removed.
Value skip_exact_cast(Rewriter& b, Value node) {
  if (!node.is<ir::Cast>() || !node.input().is<ir::Cast>()) return {};
  const Value x = node.input().input();
  const DType middle = node.input().dtype();
  const bool is_exact = x.dtype() == DType::kBool || (middle == compute_type(x.dtype()) && x.dtype() != DType::kU64) ||
                        (is_float8(x.dtype()) && is_half(middle));
  return is_exact ? b.cast(x, node.dtype()) : Value();
}

// bitcast(bitcast(x)) -> x, or a cast if both ends are integers.
Value drop_bitcasts(Rewriter& b, Value node) {
  if (!node.is<ir::Bitcast>() || !node.input().is<ir::Bitcast>()) return {};
  const Value x = node.input().input();
  return is_integer(x.dtype()) || x.dtype() == node.dtype() ? b.cast(x, node.dtype()) : Value();
}

// f(broadcast(x), broadcast(y)) -> broadcast(f(x, y)): each distinct element is computed once.
Value compute_before_broadcast(Rewriter& b, Value node) {
  if (!ir::is_elementwise(node.op()) || std::ranges::all_of(node.inputs(), is_constant)) return {};
  ir::Shape smaller(node.rank(), 1);
  for (const Value input : node.inputs()) {
    for (int axis = 0; axis < node.rank() && !is_constant(input); ++axis) {
      if (unbroadcast(input).size(axis) != 1) smaller[axis] = node.size(axis);
    }
  }
  if (smaller == node.shape()) return {};
  std::vector<Value> inputs;
  for (const Value input : node.inputs()) {
    inputs.push_back(is_constant(input) ? b.constant(input.as<ir::Constant>()->value, smaller)
                                        : b.broadcast(unbroadcast(input), smaller));
  }
  return b.broadcast(b.emit(node.op(), inputs), node.shape());
}

}  // namespace

void add_elementwise_rules(std::vector<Rule>& rules) {
  rules.insert(rules.end(),
               {fold_constants, fold_self_comparison, fold_sign_of_position, drop_neutral_operand, drop_double_negation,
                simplify_select, skip_exact_cast, drop_bitcasts, compute_before_broadcast});
}

}  // namespace lowbeam::passes
