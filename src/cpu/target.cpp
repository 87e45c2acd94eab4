#include "cpu/target.h"

#include <algorithm>

namespace lowbeam::cpu {
namespace {

using ir::Value;
using passes::Rewriter;

bool is_legal(Value node) {
  if (const auto* reduce = node.as<ir::Reduce>()) {
    return reduce->axes == ir::Axes{node.rank() - 1} && node.dtype() == compute_type(node.dtype());
  }
  if (node.is<ir::Linear>()) return false;  // its bias is just the start of an epilogue
  if (node.is<ir::Norm>() && node.inputs().size() > 1) return false;
  return (!ir::is_composite(node.op()) && !node.is<ir::MatMul>()) || compute_type(node.dtype()) == DType::kF32;
}

// Any reduction is one over the last axis, once the reduced axes are moved there and merged.
Value reduce_rows(Rewriter& b, Value node) {
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr) return {};
  ir::Axes order = ir::all_axes(node.rank());
  std::ranges::stable_partition(order, [&](int axis) { return std::ranges::count(reduce->axes, axis) == 0; });
  const Value x = b.permute(b.cast(node.input(), compute_type(node.dtype())), order);
  const int count = static_cast<int>(reduce->axes.size());
  const Value rows =
      b.reshape(x, ir::joined(ir::leading(x.shape(), count), {sym::product(ir::trailing(x.shape(), count))}));
  return b.reshape(b.cast(b.reduce(reduce->kind, rows, {rows.rank() - 1}), node.dtype()), node.shape());
}

// matmul(x, y) -> sum(x[..., :, None, :] * y.mT[..., None, :, :]), which fuses into one pass that stores no products.
Value multiply_and_sum(Rewriter& b, Value node) {
  if (!node.is<ir::MatMul>()) return {};
  const DType wide = compute_type(node.dtype());
  const Value x = b.cast(node.input(0), wide);
  const Value y = b.transpose(b.cast(node.input(1), wide));
  const ir::Shape terms = ir::joined(node.shape(), {x.size(-1)});
  const Value rows = b.broadcast(b.reshape(x, ir::joined(ir::leading(x.shape(), 1), {1, x.size(-1)})), terms);
  const Value columns =
      y.rank() == 2 ? y : b.reshape(y, ir::joined(ir::leading(y.shape(), 2), {1, y.size(-2), y.size(-1)}));
  const Value sums = b.reduce(ReduceKind::kSum, b.mul(rows, b.broadcast(columns, terms)), {node.rank()});
  return b.reshape(b.cast(sums, node.dtype()), node.shape());
}

}  // namespace

const passes::Target& target() {
  static const passes::Target cpu{"cpu", is_legal, {reduce_rows, multiply_and_sum}};
  return cpu;
}

}  // namespace lowbeam::cpu
