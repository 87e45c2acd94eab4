#include <algorithm>

#include "aten/ops/families.h"
#include "aten/promotion.h"
#include "aten/shapes.h"

namespace lowbeam::aten {
namespace {

using Indices = std::vector<std::optional<Value>>;

/// NumPy's advanced indexing: the index shape takes the place of the indexed axes if they are adjacent, and otherwise
/// goes to the front.
Value index(Builder& b, Value x, const Indices& indices, bool wraps) {
  if (std::ssize(indices) > x.rank()) fail("there are more indices than axes");
  Axes order;
  std::vector<Operand> tensors;
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    const std::optional<Value> tensor = indices[axis];
    if (!tensor) continue;
    if (tensor->dtype() == DType::kBool || tensor->dtype() == DType::kU8) {
      fail("indexing by a mask gives a size that depends on the data, which is not supported; try torch.where");
    }
    order.push_back(axis);
    tensors.emplace_back(*tensor);
  }
  if (tensors.empty()) return x;
  const bool are_adjacent = order.back() - order.front() + 1 == std::ssize(order);
  for (const int axis : ir::all_axes(x.rank())) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  const std::vector<Value> unified = unify(b, tensors, DType::kI64);
  const Value picked = b.gather(b.permute(x, order), unified, wraps);
  return are_adjacent ? b.permute(picked, moving_order(picked.rank(), 0, order.front(), unified[0].rank())) : picked;
}

Value at_least_1d(Builder& b, Value x) { return b.reshape(x, ir::padded(x.shape(), 1)); }

}  // namespace

void define_indexing(Operators& ops) {
  ops.define(
      "embedding(weight, indices, padding_idx=-1, scale_grad_by_freq=False, sparse=False)",
      [](Builder& b, Value table, Value ids, Ignored, Ignored, Ignored) { return index(b, table, {ids}, false); });
  ops.define("index.Tensor | _unsafe_index.Tensor (self, indices)",
             [](Builder& b, Value x, const Indices& indices) { return index(b, x, indices, true); });

  ops.define("index_select(self, dim, index)", [](Builder& b, Value x, int64_t dim, Value positions) {
    Indices indices(axis_of(dim, x.rank()));
    indices.emplace_back(b.reshape(positions, x.rank() == 0 ? Shape{} : Shape{sym::product(positions.shape())}));
    return index(b, at_least_1d(b, x), indices, false);
  });

  ops.define("gather(self, dim, index, sparse_grad=False)",
             [](Builder& b, Value x, int64_t dim, Value positions, Ignored) {
               if (sym::product(positions.shape()) == 0) return b.constant({x.dtype(), 0}, positions.shape());
               const Value chosen = b.cast(at_least_1d(b, positions), DType::kI64);
               std::vector<Value> indices;
               for (const int axis : ir::all_axes(chosen.rank())) {
                 indices.push_back(axis == axis_of(dim, x.rank()) ? chosen : b.iota(chosen.shape(), axis));
               }
               return b.reshape(b.gather(at_least_1d(b, x), indices, false), positions.shape());
             });
}

}  // namespace lowbeam::aten
