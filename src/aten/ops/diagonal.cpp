// Diagonals, and the views that address memory by strides.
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
  return Diagonal(ir::Term(0).beside(x).broadcast(shape), offset, first_dim, second_dim).written(x);
}

Array addresses(Builder& b, const Shape& sizes, const Shape& strides, Expr offset) {
  if (sizes.size() != strides.size()) fail("it needs a stride for each size");
  Array address(b, b.size_value(offset));
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    address = address.unsqueeze(-1) + arange(b, sizes[axis]) * strides[axis];
  }
  return address;
}

void define_strided(Operators& ops) {
  ops.define_view("as_strided(self, size, stride, storage_offset=None)",
                  [](Site& site, Array x, const Shape& sizes, const Shape& strides, std::optional<Expr> offset) {
                    const Site::Storage storage = site.storage(x);
                    const Expr start = offset ? *offset + storage.origin : storage.offset;
                    return gather(storage.elements, {addresses(site.builder(), sizes, strides, start)});
                  });
  ops.define(
      "as_strided_scatter(self, src, size, stride, storage_offset=None)",
      [](Site& site, Array x, Array values, const Shape& sizes, const Shape& strides, std::optional<Expr> offset) {
        site.require_plain_layout();
        return scatter(x.flatten(), {addresses(site.builder(), sizes, strides, offset.value_or(0))}, values)
            .reshape(x.shape());
      });
  ops.define("resize(self, size)", [](Site& site, Array x, const Shape& shape) {
    site.require_plain_layout();
    return pad(x.flatten(), 0, 0, sym::product(shape) - x.count()).reshape(shape);
  });
  ops.define_view("unfold(self, dimension, size, step)", [](Array x, int64_t dim, Expr size, int64_t step) {
    if (x.rank() == 0) return x.reshape({1}).slice(0, 0, size);
    const int axis = axis_of(dim, x.rank());
    if (step < 1) fail("its step must be positive");
    return windows(x, axis, sym::floor_div(x.size(axis) - size, step) + 1, size, step).move_axis(axis + 1, -1);
  });
  ops.define("sym_stride.int(self, dim)", [](Site& site, Ignored, Ignored) { return site.result_size(); });
  ops.define_view("sym_storage_offset(self)", [](Site& site, Array x) { return site.offset_of(x); });
  ops.define("sym_is_contiguous(self)", [](Site& site, Ignored) { return Condition{site.result_size()}; });
}

}  // namespace

Array diagonal(Array x, int64_t offset, int64_t first_dim, int64_t second_dim) {
  const Diagonal diagonal(x, offset, first_dim, second_dim);
  return gather(diagonal.table, diagonal.indices).move_axis(0, -1);
}

void define_diagonal(Operators& ops) {
  define_strided(ops);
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
