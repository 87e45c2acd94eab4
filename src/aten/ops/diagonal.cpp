#include <algorithm>

#include "aten/dims.h"
#include "aten/ops/diagonal.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

/// A diagonal, as a gather from a tensor whose two axes have been moved to the front.
struct Diagonal {
  Diagonal(Array x, int64_t offset, int64_t first_dim, int64_t second_dim)
      : order(axes_of(std::array{first_dim, second_dim}, x.rank())) {
    if (x.rank() < 2) fail("it takes at least two axes");
    for (const int axis : ir::all_axes(x.rank())) {
      if (axis != order[0] && axis != order[1]) order.push_back(axis);
    }
    table = x.permute(order);
    const Expr row = sym::max(-Expr(offset), 0);
    const Expr column = sym::max(offset, 0);
    const Array steps = arange(x.builder(), sym::max(sym::min(table.size(0) - row, table.size(1) - column), 0));
    indices = {steps + row, steps + column};
  }

  Array written(Array values) const {
    return scatter(table, indices, values.at_least(table.rank() - 1).move_axis(-1, 0)).permute(ir::inverse_of(order));
  }

  Axes order;
  Array table;
  Arrays indices;
};

Array embedded(Array x, int64_t offset, int64_t first_dim, int64_t second_dim) {
  const Axes axes = axes_of(std::array{first_dim, second_dim}, x.rank() + 1);
  const Expr side = x.size(-1) + sym::max(offset, -Expr(offset));
  const Shape shape = with_new_axis(with_new_axis(ir::leading(x.shape(), 1), std::ranges::min(axes), side),
                                    std::ranges::max(axes), side);
  return Diagonal(ir::Term(0).to_array(x).broadcast(shape), offset, first_dim, second_dim).written(x);
}

}  // namespace

Array diagonal(Array x, int64_t offset, int64_t first_dim, int64_t second_dim) {
  const Diagonal diagonal(x, offset, first_dim, second_dim);
  return gather(diagonal.table, diagonal.indices).move_axis(0, -1);
}

void define_diagonal(Operators& ops) {
  const auto view = [](Array x, int64_t offset, int64_t first, int64_t second) {
    return diagonal(x, offset, first, second);
  };
  ops.define_view("diagonal(self, offset=0, dim1=0, dim2=1)", view);
  ops.define_view("linalg_diagonal(A, offset=0, dim1=-2, dim2=-1)", view);
  ops.define("diagonal_scatter(self, src, offset=0, dim1=0, dim2=1)",
             [](Array x, Array values, int64_t offset, int64_t first, int64_t second) {
               return Diagonal(x, offset, first, second).written(values.cast(x.dtype()));
             });
  ops.define("diag_embed(self, offset=0, dim1=-2, dim2=-1)",
             [](Array x, int64_t offset, int64_t first, int64_t second) { return embedded(x, offset, first, second); });
  ops.define("diag(self, diagonal=0)", [](Array x, int64_t offset) {
    return x.rank() == 1 ? embedded(x, offset, 0, 1) : diagonal(x, offset, 0, 1);
  });
  ops.define("diagflat(self, offset=0)", [](Array x, int64_t offset) { return embedded(x.flatten(), offset, 0, 1); });
  ops.define("fill_diagonal_(self, fill_value, wrap=False)", [](Array x, Operand value, bool wraps) {
    if (x.rank() != 2 || wraps) fail("it fills a matrix, without wrapping");
    return where(x.positions(0) == x.positions(1), x.sibling(value.value).cast(x.dtype()), x);
  });
  ops.define("trace(self)", Promotion::kWiden, [](Array x) {
    return diagonal(x, 0, 0, 1).cast(is_float(x.dtype()) ? x.dtype() : DType::kI64).sum({0}).reshape({});
  });
  ops.define("block_diag(tensors)", [](const Arrays& blocks) {
    const DType dtype = result_type({blocks.begin(), blocks.end()});
    Expr width = 0;
    for (const Array block : blocks) width = width + block.at_least(2).size(1);
    Arrays bands;
    Expr start = 0;
    for (const Array block : blocks) {
      const Expr end = start + block.at_least(2).size(1);
      bands.push_back(pad(block.at_least(2).cast(dtype), 1, std::exchange(start, end), width - end));
    }
    return concat(bands, 0);
  });
}

}  // namespace lowbeam::aten
