#include "cpu/target.h"

#include <algorithm>

#include "cpu/channels_last.h"
#include "ir/array.h"

namespace lowbeam::cpu {
namespace {

using ir::Value;
using passes::Rewriter;

bool has_compute_type(Value value) { return value.dtype() == compute_type(value.dtype()); }

/// The kernels take a matrix for each group, or, if each channel is a group with one filter, one for all.
bool has_kernel(const ir::PatchProduct& op, Value node) {
  const Value filters = node.input(1);
  return filters.size(0) == op.groups ||
         (filters.size(0) == 1 && filters.size(2) == op.groups && node.input(0).size(-1) == op.groups);
}

bool is_legal(Value node) {
  if (const auto* scatter = node.as<ir::Scatter>()) return !scatter->combines || has_compute_type(node);
  if (node.is<ir::Scan>() || node.is<ir::ArgSort>()) return has_compute_type(node.input());
  if (node.is<ir::Convolution>() || node.is<ir::Pool>()) return false;
  if (node.is<ir::PatchProduct>() && !has_kernel(*node.as<ir::PatchProduct>(), node)) return false;
  if (const auto* reduce = node.as<ir::Reduce>()) {
    return reduce->axes == ir::Axes{node.rank() - 1} && has_compute_type(node);
  }
  if (node.is<ir::Linear>()) return false;  // its bias is just the start of an epilogue
  if (node.is<ir::Norm>() && node.inputs().size() > 1) return false;
  return (!ir::is_composite(node.op()) && !node.is<ir::MatMul>()) || compute_type(node.dtype()) == DType::kF32;
}

Value in_compute_type(Rewriter& b, Value node) {
  if (!node.is<ir::Scatter>() && !node.is<ir::Scan>() && !node.is<ir::ArgSort>()) return {};
  std::vector<Value> inputs = node.inputs();
  for (Value& input : inputs) input = b.cast(input, compute_type(input.dtype()));
  return b.cast(b.emit(node.op(), inputs), node.dtype());
}

// A sum down wide columns, as over the pixels of a channels-last picture, is a product with a row of ones.
Value sum_columns(Rewriter& b, Value node) {
  constexpr int64_t kWide = 16;
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || reduce->kind != ReduceKind::kSum || compute_type(node.dtype()) != DType::kF32) return {};
  const int first = reduce->axes.empty() ? 0 : reduce->axes.front();
  if (reduce->axes != ir::axes_between(first, node.rank() - 1) || reduce->axes.empty() ||
      node.size(-1).range().min < kWide) {
    return {};
  }
  const ir::Array columns = ir::Array(b, node.input()).merge(first, node.rank() - 1 - first);
  return matmul({b, b.constant({node.dtype(), 1}, {1, columns.size(-2)})}, columns).reshape(node.shape());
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
  static const passes::Target cpu{"cpu",
                                  is_legal,
                                  {in_compute_type, sum_columns, reduce_rows, multiply_and_sum},
                                  {convolve_channels_last, stay_channels_last},
                                  /*is_engine=*/true};
  return cpu;
}

}  // namespace lowbeam::cpu
