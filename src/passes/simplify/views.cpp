#include <algorithm>

#include "passes/simplify/simplify.h"

namespace lowbeam::passes {
namespace {

// reshape(reshape(x)) -> reshape(x), and likewise for broadcast.
template <class View>
Value merge_shapes(Rewriter& b, Value node) {
  return node.is<View>() && node.input().is<View>() ? b.emit(node.op(), node.input().inputs()) : Value();
}

// permute(permute(x)) -> permute(x)
Value merge_permutes(Rewriter& b, Value node) {
  if (!node.is<ir::Permute>() || !node.input().is<ir::Permute>()) return {};
  const Value inner = node.input();
  return b.permute(inner.input(), ir::permuted(inner.as<ir::Permute>()->order, node.as<ir::Permute>()->order));
}

// slice(slice(x)) -> slice(x), along one axis.
Value merge_slices(Rewriter& b, Value node) {
  const auto* outer = node.as<ir::Slice>();
  const auto* inner = outer != nullptr ? node.input().as<ir::Slice>() : nullptr;
  if (inner == nullptr || inner->axis != outer->axis || inner->step != 1) return {};
  return b.slice(node.input().input(), outer->axis, inner->start + outer->start, outer->length, outer->step);
}

// A permute that only moves axes of size 1 is a reshape.
Value permute_as_reshape(Rewriter& b, Value node) {
  if (!node.is<ir::Permute>()) return {};
  ir::Axes order = node.as<ir::Permute>()->order;
  std::erase_if(order, [&](int axis) { return node.input().size(axis) == 1; });
  return std::ranges::is_sorted(order) ? b.reshape(node.input(), node.shape()) : Value();
}

// slice(concat(..., part, ...)) -> part, where the slice is just that part.
Value slice_of_concat(Rewriter& /*b*/, Value node) {
  const auto* slice = node.as<ir::Slice>();
  const auto* concat = slice != nullptr ? node.input().as<ir::Concat>() : nullptr;
  if (concat == nullptr || concat->axis != slice->axis || slice->step != 1) return {};
  ir::Expr start = 0;
  for (const Value part : node.input().inputs()) {
    if (start == slice->start && part.type() == node.type()) return part;
    start = start + part.size(concat->axis);
  }
  return {};
}

Value drop_empty_parts(Rewriter& b, Value node) {
  const auto* concat = node.as<ir::Concat>();
  if (concat == nullptr) return {};
  std::vector<Value> parts = node.inputs();
  std::erase_if(parts, [&](Value part) { return part.size(concat->axis) == 0; });
  return parts.empty() ? node.input() : b.concat(parts, concat->axis);
}

// Folds empty tensors, and reductions over no elements, to constants. Tools that read exported files mishandle them.
Value fold_empty_tensors(Rewriter& b, Value node) {
  if (node.inputs().empty() || ir::is_control(node.op())) return {};
  if (std::ranges::count(node.shape(), 0) != 0 || (node.is<ir::MatMul>() && node.input().size(-1) == 0)) {
    return b.constant_like(node, 0);
  }
  if (node.is<ir::Scatter>() && std::ranges::count(node.input(1).shape(), 0) != 0) return node.input(0);
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || std::ranges::count(node.input().shape(), 0) == 0) return {};
  return b.constant(identity_element(reduce->kind, node.dtype()), node.shape());
}

}  // namespace

void add_view_rules(std::vector<Rule>& rules) {
  rules.insert(rules.end(), {merge_shapes<ir::Reshape>, merge_shapes<ir::Broadcast>, merge_permutes, merge_slices,
                             permute_as_reshape, slice_of_concat, drop_empty_parts, fold_empty_tensors});
}

}  // namespace lowbeam::passes
