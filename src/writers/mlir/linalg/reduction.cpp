#include "writers/mlir/linalg/reduction.h"

#include <algorithm>

#include "ir/array.h"
#include "writers/common/sums.h"
#include "writers/mlir/linalg/scalar.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::linalg {
namespace {

using Elements = std::span<const std::string>;

/// The accumulator for a reduction of `x`, filled with the identity. It lacks the reduced axes.
Access initial_value(Function& f, ReduceKind kind, const TensorValue& x, const ir::Axes& axes) {
  ir::Axes kept = ir::all_axes(static_cast<int>(x.type.shape.size()));
  std::erase_if(kept, [&](int axis) { return std::ranges::count(axes, axis) != 0; });
  return {f.filled(identity_element(kind, x.type.dtype), ir::permuted(x.type.shape, kept)), kept};
}

TensorValue plain_reduce(Function& f, ReduceKind kind, const TensorValue& x, const ir::Axes& axes) {
  const int rank = static_cast<int>(x.type.shape.size());
  return f.generic(rank, {{x, ir::all_axes(rank)}}, initial_value(f, kind, x, axes),
                   [&](Elements e) { return scalar_step(f, kind, e[0], e[1], x.type.dtype); });
}

/// Kahan summation, which carries each addition's rounding error into the next. A sum in float64 would not work, since
/// IREE demotes that to float32 by default.
TensorValue compensated_sum(Function& f, const TensorValue& x, const ir::Axes& axes) {
  using enum BinaryKind;
  const DType dtype = x.type.dtype;
  const auto apply = [&](BinaryKind kind, const std::string& a, const std::string& b) {
    return scalar_binary(f, kind, a, b, dtype);
  };
  const Function::Bodies step = [&](Elements e) {
    const std::string term = apply(kSub, e[0], e[2]);
    const std::string sum = apply(kAdd, e[1], term);
    const std::string excess = apply(kSub, apply(kSub, sum, e[1]), term);
    // Once the sum is infinite, its excess would turn it into NaN.
    const std::string infinity = scalar_constant(f, {dtype, ir::kInfinity});
    const std::string is_finite = apply(kLess, scalar_unary(f, UnaryKind::kAbs, sum, dtype), infinity);
    const std::string zero = scalar_constant(f, {dtype, 0});
    return std::vector{sum, f.op("arith.select {}, {}, {} : {}", is_finite, excess, zero, type_text(dtype))};
  };
  const int rank = static_cast<int>(x.type.shape.size());
  return f.generic(rank, {{x, ir::all_axes(rank)}}, std::vector(2, initial_value(f, ReduceKind::kSum, x, axes)),
                   step)[0];
}

}  // namespace

TensorValue reduce(Function& f, ir::Value node, TensorValue x) {
  const auto& [kind, axes] = *node.as<ir::Reduce>();
  if (!writers::is_long_sum(node)) return reshape(f, plain_reduce(f, kind, x, axes), node.shape());
  if (const std::optional<writers::Blocks> blocks = writers::Blocks::of(node)) {
    x = plain_reduce(f, kind, reshape(f, x, blocks->shape), {blocks->axis});
  }
  return reshape(f, compensated_sum(f, x, axes), node.shape());
}

TensorValue reduce_repeated(Function& f, ir::Value node, const TensorValue& element) {
  const ir::Reduce& op = *node.as<ir::Reduce>();
  const DType dtype = node.dtype();
  const DType wide = is_float(dtype) ? dtype : DType::kI64;
  const ir::Expr length = sym::product(ir::permuted(node.input().shape(), op.axes));
  const std::string count = f.op("arith.index_cast {} : index to i64", f(length));
  const std::string is_empty = f.op("arith.cmpi eq, {}, {} : i64", count, scalar_constant(f, {DType::kI64, 0}));
  const Function::Body repeat = [&](Elements x) {
    const std::string total =
        scalar_binary(f, op.kind == ReduceKind::kSum ? BinaryKind::kMul : BinaryKind::kPow,
                      scalar_cast(f, x[0], dtype, wide), scalar_cast(f, count, DType::kI64, wide), wide);
    const std::string identity = scalar_constant(f, identity_element(op.kind, dtype));
    return f.op("arith.select {}, {}, {} : {}", is_empty, identity, scalar_cast(f, total, wide, dtype),
                type_text(dtype));
  };
  return f.generic(node.rank(), {{reshape(f, element, {}), {}}}, {f.empty(node.type()), ir::all_axes(node.rank())},
                   repeat);
}

}  // namespace lowbeam::mlir::linalg
