#include "aten/ops/families.h"
#include "aten/promotion.h"
#include "aten/shapes.h"

namespace lowbeam::aten {
namespace {

/// `torch.matmul`, with a result of `dtype`.
Value product(Builder& b, Value x, Value y, DType dtype) {
  if (x.rank() == 0 || y.rank() == 0) fail("both factors must have at least one axis");
  if (y.rank() == 1) {
    const Value column = product(b, x, b.reshape(y, {y.size(0), 1}), dtype);
    return b.reshape(column, ir::leading(column.shape(), 1));
  }
  if (y.rank() == 2) {
    return b.emit(ir::MatMul{dtype}, {conform(b, x, with_size(x.shape(), x.rank() - 1, y.size(0))), y});
  }
  if (x.rank() == 1) {
    const Value row = product(b, b.reshape(x, {1, x.size(0)}), y, dtype);
    return b.reshape(row, without_axes(row.shape(), {row.rank() - 2}));
  }
  require_equal(b, x.size(-1), y.size(-2));
  const Shape batch = broadcast_shape(ir::leading(x.shape(), 2), ir::leading(y.shape(), 2));
  return b.emit(ir::MatMul{dtype}, {broadcast_to(b, x, ir::joined(batch, {x.size(-2), y.size(-2)})),
                                    broadcast_to(b, y, ir::joined(batch, ir::trailing(y.shape(), 2)))});
}

Value matmul(Builder& b, Value x, Value y) { return product(b, x, y, x.dtype()); }

/// beta * addend + alpha * (x @ y), rounded once.
Value add_product(Builder& b, Value addend, Value x, Value y, double beta, double alpha) {
  if (beta == 1 && alpha == 1 && y.rank() == 2 && x.rank() > 0 && x.size(-1) == y.size(0) && is_float(x.dtype()) &&
      addend.type() == ir::Type{x.dtype(), {y.size(1)}}) {
    return b.emit(ir::Linear{}, {x, y, addend});
  }
  Value sum = b.mul(product(b, x, y, compute_type(x.dtype())), alpha);
  // With a beta of 0 the addend is not read, so its NaNs do not spread.
  if (beta != 0) sum = b.add(sum, broadcast_to(b, b.mul(b.cast(addend, sum.dtype()), beta), sum.shape()));
  return b.cast(sum, x.dtype());
}

}  // namespace

void define_matmul(Operators& ops) {
  ops.define("matmul(self, other)", [](Builder& b, Value x, Value y) { return matmul(b, x, y); });
  ops.define("mm | bmm (self, mat2)", [](Builder& b, Value x, Value y) { return matmul(b, x, y); });
  ops.define("mv(self, vec)", [](Builder& b, Value x, Value y) { return matmul(b, x, y); });
  ops.define("dot(self, tensor)", [](Builder& b, Value x, Value y) { return matmul(b, x, y); });

  const auto with_addend = [](Builder& b, Value addend, Value x, Value y, double beta, double alpha) {
    return add_product(b, addend, x, y, beta, alpha);
  };
  ops.define("addmm(self, mat1, mat2, beta=1, alpha=1)", with_addend);
  ops.define("baddbmm(self, batch1, batch2, beta=1, alpha=1)", with_addend);

  ops.define("linear(input, weight, bias=None)", [](Builder& b, Value x, Value weight, std::optional<Value> bias) {
    if (weight.rank() == 2) weight = b.transpose(weight);
    return bias ? add_product(b, *bias, x, weight, 1, 1) : matmul(b, x, weight);
  });
  ops.define("outer(self, vec2)", [](Builder& b, Value x, Value y) {
    const BinaryKind kind = result_type({x, y}) == DType::kBool ? BinaryKind::kAnd : BinaryKind::kMul;
    return combine(b, kind, b.reshape(x, ir::joined(x.shape(), {1})), y);
  });
}

}  // namespace lowbeam::aten
