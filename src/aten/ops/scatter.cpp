// Operators that write updates at the indices that a tensor gives.
#include "aten/dims.h"
#include "aten/ops/arithmetic.h"
#include "aten/ops/families.h"
#include "base/text.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

/// Applies updates to a base. With a kind, they are combined with the existing elements, and otherwise replace them.
using Put = std::function<Array(Array base, Array updates, std::optional<ReduceKind>)>;

ReduceKind kind_named(const std::string& name) {
  if (name == "sum" || name == "add" || name == "mean") return ReduceKind::kSum;
  if (name == "prod" || name == "multiply") return ReduceKind::kProduct;
  if (name != "amin" && name != "amax") fail("the reduction {} is unknown", in_quotes(name));
  return name == "amin" ? ReduceKind::kMin : ReduceKind::kMax;
}

/// As in `torch.scatter`, each update keeps its own index on every axis but `dim`, where `index` gives it.
Put by_element(int64_t dim, Array index) {
  return [=](Array base, Array updates, std::optional<ReduceKind> kind) {
    if (index.count() == 0) return base;
    const Array positions = index.at_least(1);
    for (int axis = 0; axis < updates.rank() && updates.count() != 1; ++axis) {
      updates = updates.slice(axis, 0, positions.size(axis));
    }
    return scatter(base.at_least(1), indices_along(axis_of(dim, base.rank()), positions), updates.cast(base.dtype()),
                   kind)
        .reshape(base.shape());
  };
}

/// As in `torch.index_copy`, whole slices along `dim` go to the indices in a vector.
Put by_slice(int64_t dim, Array index, bool wraps = false) {
  return [=](Array base, Array updates, std::optional<ReduceKind> kind) {
    const int axis = axis_of(dim, base.rank());
    const Array slices = updates.at_least(std::max(base.rank(), 1)).move_axis(axis, 0).cast(base.dtype());
    return scatter(base.at_least(1).move_axis(axis, 0), {index.flatten()}, slices, kind, wraps)
        .move_axis(0, axis)
        .reshape(base.shape());
  };
}

Array reduce_into(const Put& put, Array base, Array updates, const std::string& name, bool includes_base) {
  const ReduceKind kind = kind_named(name);
  const Array identity = base.sibling(base.builder().constant(identity_element(kind, base.dtype()), updates.shape()));
  const Array total = put(includes_base ? base : put(base, identity, std::nullopt), updates, kind);
  if (name != "mean") return total;
  return floor_or_true_quotient(total, maximum(put(base.filled(includes_base ? 1 : 0), updates.filled(1), kind), 1));
}

}  // namespace

void define_scatter(Operators& ops) {
  for (const std::string name : {"src", "value"}) {
    ops.define(fmt::format("scatter.{0}(self, dim, index, {0})", name),
               [](Array x, int64_t dim, Array index, Operand updates) {
                 return by_element(dim, index)(x, x.sibling(updates.value), std::nullopt);
               });
    ops.define(fmt::format("scatter.{}reduce(self, dim, index, {}, reduce)", name == "src" ? "" : "value_", name),
               [](Array x, int64_t dim, Array index, Operand updates, const std::string& how) {
                 return by_element(dim, index)(x, x.sibling(updates.value), kind_named(how));
               });
  }
  ops.define("scatter_add(self, dim, index, src)", [](Array x, int64_t dim, Array index, Array updates) {
    return by_element(dim, index)(x, updates, ReduceKind::kSum);
  });
  ops.define("scatter_reduce.two(self, dim, index, src, reduce, include_self=True)", Promotion::kWiden,
             [](Array x, int64_t dim, Array index, Array updates, const std::string& how, bool includes_base) {
               return reduce_into(by_element(dim, index), x, updates, how, includes_base);
             });
  ops.define("index_reduce(self, dim, index, source, reduce, include_self=True)", Promotion::kWiden,
             [](Array x, int64_t dim, Array index, Array updates, const std::string& how, bool includes_base) {
               return reduce_into(by_slice(dim, index), x, updates, how, includes_base);
             });
  ops.define("index_add(self, dim, index, source, alpha=1)", [](Array x, int64_t dim, Array index, Array updates,
                                                                Operand alpha) {
    return by_slice(dim, index)(x, times(updates, x.sibling(alpha.value).cast(updates.dtype())), ReduceKind::kSum);
  });
  ops.define("index_copy(self, dim, index, source)", [](Array x, int64_t dim, Array index, Array updates) {
    return by_slice(dim, index)(x, updates, std::nullopt);
  });
  ops.define("index_fill.int_Scalar | index_fill.int_Tensor (self, dim, index, value)",
             [](Array x, int64_t dim, Array index, Operand value) {
               return by_slice(dim, index, true)(x, x.sibling(value.value), std::nullopt);
             });
  ops.define("put(self, index, source, accumulate=False)", [](Array x, Array index, Array updates, bool adds) {
    return by_slice(0, index, true)(x.flatten(), updates.flatten(),
                                    adds ? std::optional(ReduceKind::kSum) : std::nullopt)
        .reshape(x.shape());
  });
}

}  // namespace lowbeam::aten
