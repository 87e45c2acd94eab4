#include "writers/common/bounds.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/loops.h"

namespace lowbeam::writers {
namespace {

using ir::Expr;
using ir::Value;
using sym::kUnbounded;
using enum BinaryKind;

/// Arithmetic is done only on bounds whose coefficients add up to less than this, so that it cannot overflow.
constexpr double kMaxMagnitude = 0x1p48;

double magnitude_of(Expr bound) {
  double sum = std::abs(static_cast<double>(bound.constant_term()));
  for (const sym::Term& term : bound.terms()) sum += std::abs(static_cast<double>(term.coefficient));
  return sum;
}

double magnitude_of(const Interval& x) { return std::max(magnitude_of(x.low), magnitude_of(x.high)); }

bool is_at_most(Expr a, Expr b) { return sym::less_equal(a, b) == 1; }

bool contains(const Interval& outer, const Interval& inner) {
  return is_at_most(outer.low, inner.low) && is_at_most(inner.high, outer.high);
}

Interval hull(const Interval& a, const Interval& b) { return {sym::min(a.low, b.low), sym::max(a.high, b.high)}; }

Interval of_number(int64_t number) { return {std::max(number, -kUnbounded), std::max(number, -kUnbounded)}; }

Interval of_dtype(DType dtype) {
  if (is_float(dtype) || size_of(dtype) == 8) return {};
  return {identity_element(ReduceKind::kMax, dtype).to_integer(),
          identity_element(ReduceKind::kMin, dtype).to_integer()};
}

/// Reads only small int32 and int64 weights, such as tables of positions. The others are quantized weights.
Interval of_elements(const Tensor& tensor) {
  constexpr int64_t kMaxElements = 1 << 22;
  if (tensor.count() == 0 || tensor.count() > kMaxElements || tensor.dtype() < DType::kI32) return {};
  int64_t low = kUnbounded;
  int64_t high = -kUnbounded;
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    const int64_t element = tensor.at(i).to_integer();
    low = std::min(low, element);
    high = std::max(high, element);
  }
  return {of_number(low).low, high};
}

Interval of_product(const Interval& a, const Interval& b) {
  if (magnitude_of(a) * magnitude_of(b) > kMaxMagnitude) return {};
  if (is_at_most(0, a.low) && is_at_most(0, b.low)) return {a.low * b.low, a.high * b.high};
  const sym::Range range =
      sym::Range{a.low.range().min, a.high.range().max} * sym::Range{b.low.range().min, b.high.range().max};
  return range.min == -kUnbounded || range.max == kUnbounded ? Interval() : Interval{range.min, range.max};
}

Interval of_binary(BinaryKind kind, const Interval& a, const Interval& b) {
  if (kind == kMin) return {sym::min(a.low, b.low), sym::min(a.high, b.high)};
  if (kind == kMax) return {sym::max(a.low, b.low), sym::max(a.high, b.high)};
  if (magnitude_of(b) > kMaxMagnitude) return {};
  // These two rules, with the one for `kAnd`, prove that a floor division of positions needs no correction.
  if (kind == kLess && is_at_most(b.high, a.low)) return {0, 0};
  if (kind == kXor && contains({0, 0}, b)) return a;
  const bool is_positive_divisor = is_at_most(1, b.low);
  if (kind == kAnd && is_at_most(0, b.low)) return {0, b.high};
  if (kind == kRem && is_positive_divisor) return {is_at_most(0, a.low) ? Expr(0) : 1 - b.high, b.high - 1};
  if (magnitude_of(a) > kMaxMagnitude) return {};
  if (kind == kAdd) return {a.low + b.low, a.high + b.high};
  if (kind == kSub) return {a.low - b.high, a.high - b.low};
  if (kind == kDiv && is_positive_divisor && is_at_most(0, a.low)) return {0, sym::floor_div(a.high, b.low)};
  return kind == kMul ? of_product(a, b) : Interval();
}

/// Bounds could grow without limit along a chain of operations, so long expressions are replaced by numbers.
Interval shortened(Interval x) {
  constexpr size_t kMaxTextLength = 120;
  if (x.low.str().size() > kMaxTextLength) x.low = x.low.range().min;
  if (x.high.str().size() > kMaxTextLength) x.high = x.high.range().max;
  return x;
}

}  // namespace

Bounds::Bounds(const ir::Graph& graph, FunctionRef<Tensor(Value)> elements_of) : intervals_(graph) {
  std::map<int, Value> loops;
  for (const Value node : graph.nodes) {
    if (const auto* loop = node.as<ir::Loop>()) loops[loop->loop] = node;
  }
  for (const Value node : graph.nodes) {
    if (is_float(node.dtype())) continue;
    const Interval found = node.is<ir::Weight>()    ? of_elements(elements_of(node))
                           : node.is<ir::Carried>() ? of_counter(node, loops.at(node.as<ir::Carried>()->loop))
                                                    : shortened(of_operation(node));
    // A value that may not fit its dtype may have wrapped.
    const Interval all = of_dtype(node.dtype());
    intervals_[node] = contains(all, found) ? found : all;
  }
}

bool Bounds::is_within(Value value, Expr low, Expr high) const { return contains({low, high}, intervals_[value]); }

bool Bounds::excludes(Value value, int64_t number) const {
  return is_within(value, number + 1, kUnbounded) || is_within(value, -kUnbounded, number - 1);
}

bool Bounds::fits(Value value, DType dtype) const { return contains(of_dtype(dtype), intervals_[value]); }

Interval Bounds::of_operation(Value node) const {
  const std::vector<Interval> in = intervals_.of(node.inputs());
  if (const auto* constant = node.as<ir::Constant>()) return of_number(constant->value.to_integer());
  if (const auto* size = node.as<ir::SizeValue>()) return {size->size, size->size};
  if (const auto* iota = node.as<ir::Iota>()) return {0, iota->length - 1};
  if (const auto* binary = node.as<ir::Binary>()) return of_binary(binary->kind, in[0], in[1]);
  if (const auto* scan = node.as<ir::Scan>()) return of_reduction(node, scan->kind, node.size(-1));
  if (const auto* reduce = node.as<ir::Reduce>()) {
    return of_reduction(node, reduce->kind, sym::product(ir::permuted(node.input().shape(), reduce->axes)));
  }
  if (node.is<ir::SearchSorted>()) return {0, node.input().size(-1)};
  if (node.is<ir::ArgSort>()) return {0, node.input().size(-1) - 1};
  if (ir::is_view(node.op()) || node.is<ir::Cast>() || node.is<ir::Gather>()) return in[0];
  if (node.is<ir::Select>()) return in[0].high == 0 ? in[2] : hull(in[1], in[2]);
  if (node.is<ir::Scatter>() && !node.as<ir::Scatter>()->combines) return hull(in[0], in[1]);
  if (node.is<ir::Concat>()) {
    Interval all = in[0];
    for (const Interval& part : in) all = shortened(hull(all, part));
    return all;
  }
  if (!node.is<ir::Unary>() || magnitude_of(in[0]) > kMaxMagnitude) return {};
  if (node.is(UnaryKind::kNeg)) return {-in[0].high, -in[0].low};
  return node.is(UnaryKind::kAbs) ? Interval{0, sym::max(-in[0].low, in[0].high)} : Interval();
}

/// Bounds a reduction of up to `length` elements of the node's operand.
Interval Bounds::of_reduction(Value node, ReduceKind kind, Expr length) const {
  const Interval& x = intervals_[node.input()];
  if (kind == ReduceKind::kSum) return of_product(x, {0, length});
  if (kind == ReduceKind::kProduct) return {};
  const bool has_elements = node.is<ir::Scan>() || is_at_most(1, length);
  return has_elements ? x : hull(x, of_number(identity_element(kind, node.dtype()).to_integer()));
}

/// Bounds an induction variable: a value that rises by a constant in each iteration, while it is below a limit.
Interval Bounds::of_counter(Value carried, Value loop) const {
  const std::vector<Value> next = ir::next_of(loop);
  const Value counted = next[carried.as<ir::Carried>()->index];
  const Value starts = loop.input(0).input();
  const Value continues = next[0];
  if (!counted.is(kAdd) || counted.input(0) != carried || counted.input(1).number().value_or(0) <= 0) return {};
  if (!starts.is(kLess) || starts.input(0) != carried.input()) return {};
  const Value limit = starts.input(1);
  if (!continues.is(kLess) || continues.inputs() != std::vector{counted, limit}) return {};
  const Interval last = of_binary(kSub, intervals_[limit], of_number(1));
  const Interval beyond = of_binary(kAdd, last, of_number(counted.input(1).as<ir::Constant>()->value.to_integer()));
  const bool may_wrap = beyond.high == kUnbounded || !contains(of_dtype(carried.dtype()), beyond);
  return may_wrap ? Interval() : Interval{intervals_[carried.input()].low, last.high};
}

}  // namespace lowbeam::writers
