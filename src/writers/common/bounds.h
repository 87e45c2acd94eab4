#pragma once

#include "base/function_ref.h"
#include "ir/graph.h"

namespace lowbeam::writers {

/// Inclusive bounds on an integer. An unknown bound is `sym::kUnbounded` or its negation.
struct Interval {
  ir::Expr low = -sym::kUnbounded;
  ir::Expr high = sym::kUnbounded;
};

/// Interval analysis of integer values, in terms of the sizes: the elements of `arange(n) + 2` lie from 2 to `n + 1`.
/// The bounds hold for every call whose sizes are within their ranges.
class Bounds {
 public:
  /// `elements_of` gives the elements of a `Weight` node.
  Bounds(const ir::Graph& graph, FunctionRef<Tensor(ir::Value)> elements_of);

  /// Whether every element provably lies from `low` to `high`.
  bool is_within(ir::Value value, ir::Expr low, ir::Expr high) const;
  /// Whether it is proved that no element equals this number.
  bool excludes(ir::Value value, int64_t number) const;
  bool fits(ir::Value value, DType dtype) const;

 private:
  Interval of_operation(ir::Value node) const;
  Interval of_reduction(ir::Value node, ReduceKind kind, ir::Expr length) const;
  Interval of_counter(ir::Value carried, ir::Value loop) const;

  ir::PerValue<Interval> intervals_;
};

}  // namespace lowbeam::writers
