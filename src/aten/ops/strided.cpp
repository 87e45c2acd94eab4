// The operators that depend on memory layout and strides.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

Array addresses(Builder& b, const Shape& sizes, const Shape& strides, Expr offset) {
  if (sizes.size() != strides.size()) fail("it needs a stride for each size");
  Array address(b, b.size_value(offset));
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    address = address.unsqueeze(-1) + arange(b, sizes[axis]) * strides[axis];
  }
  return address;
}

}  // namespace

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

}  // namespace lowbeam::aten
