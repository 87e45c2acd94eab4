// Norms of vectors and matrices, and the distances that they measure.
#include <algorithm>
#include <cmath>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"
#include "aten/ops/linalg.h"
#include "aten/ops/ranges.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

using enum Promotion;
using Order = std::optional<double>;

Array with_kept_axes(Array norms, const Axes& axes, bool keeps_axes) {
  return keeps_axes ? norms : norms.squeeze(axes);
}

Array norm(Array self, Order order, const Dims& dims, bool keeps_axes, MaybeDType dtype) {
  const Array x = self.cast(dtype.value_or(self.dtype()));
  const Axes axes = reduced_axes(dims, x.rank());
  return with_kept_axes(vector_norm(x.widened(), order.value_or(2), axes), axes, keeps_axes).cast(x.dtype());
}

Array matrix_norm(Array self, const Item& order, const Dims& dims, bool keeps_axes, MaybeDType dtype) {
  const auto* name = order.as<std::string>();
  if (name != nullptr && *name == "fro") return norm(self, 2, dims, keeps_axes, dtype);
  const double p = name != nullptr ? 2 : read<double>(self.builder(), order);
  const Array x = self.cast(dtype.value_or(self.dtype()));
  const Axes axes = axes_of(dims, x.rank());
  if (axes.size() != 2) fail("it needs two dims");
  if (std::abs(p) == 2) {
    Axes order_of_axes = ir::all_axes(x.rank());
    std::ranges::stable_partition(order_of_axes, [&](int axis) { return axis != axes[0] && axis != axes[1]; });
    const Array values = singular_values(x.permute(order_of_axes));
    const Array norms = (name != nullptr ? values.sum({-1}) : p > 0 ? maximum(values.max({-1}), 0) : values.min({-1}));
    return with_kept_axes(norms.reshape(x.sum(axes).shape()), axes, keeps_axes);
  }
  const int summed = std::isinf(p) ? 1 : 0;
  const Array sums = abs(x.widened()).sum({axes[summed]});
  return with_kept_axes(p > 0 ? maximum(sums.max({axes[1 - summed]}), 0) : sums.min({axes[1 - summed]}), axes,
                        keeps_axes)
      .cast(x.dtype());
}

Array distances(Array x, Array y, double order) {
  return vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), order, {-1}).squeeze({-1});
}

/// The norm of each slice along `dim`, over all the other axes.
Array norm_of_slices(Array x, double order, int64_t dim) {
  Axes others = ir::all_axes(x.rank());
  std::erase(others, axis_of(dim, x.rank()));
  return vector_norm(x, order, others);
}

void define_norms(Operators& ops) {
  const auto general = [](Array x, Order order, const Dims& dims, bool keep, MaybeDType dtype) {
    return norm(x, order, dims, keep, dtype);
  };
  ops.define("linalg_vector_norm(self, ord=2, dim=None, keepdim=False, dtype=None)", general);
  ops.define("norm.ScalarOpt_dim_dtype(self, p, dim, keepdim, dtype)", general);
  ops.define("norm.ScalarOpt_dim(self, p, dim, keepdim=False)",
             [](Array x, Order order, const Dims& dims, bool keep) { return norm(x, order, dims, keep, {}); });
  ops.define("norm.ScalarOpt_dtype(self, p, dtype)",
             [](Array x, Order order, DType dtype) { return norm(x, order, {}, false, dtype); });
  ops.define("norm.Scalar(self, p=2)", [](Array x, Order order) { return norm(x, order, {}, false, {}); });
  ops.define("frobenius_norm.dim(self, dim, keepdim=False)",
             [](Array x, const Dims& dims, bool keep) { return norm(x, 2, dims, keep, {}); });

  const auto of_matrices = [](Array x, const Item& order, const Dims& dims, bool keep, MaybeDType dtype) {
    return matrix_norm(x, order, dims, keep, dtype);
  };
  ops.define("linalg_matrix_norm(self, ord, dim=[-2, -1], keepdim=False, dtype=None)", of_matrices);
  ops.define("linalg_matrix_norm.str_ord(self, ord='fro', dim=[-2, -1], keepdim=False, dtype=None)", of_matrices);
  const auto of_either = [](Builder& b, Array x, const Item& order, const Dims& dims, bool keep, MaybeDType dtype) {
    const bool is_matrix = !order.is_none() && (dims.empty() ? x.rank() : std::ssize(dims)) == 2;
    return is_matrix ? matrix_norm(x, order, dims.empty() ? Dims{0, 1} : dims, keep, dtype)
                     : norm(x, read<Order>(b, order), dims, keep, dtype);
  };
  ops.define("linalg_norm(self, ord=None, dim=None, keepdim=False, dtype=None)", of_either);
  ops.define("linalg_norm.ord_str(self, ord, dim=None, keepdim=False, dtype=None)", of_either);

  ops.define("renorm(self, p, dim, maxnorm)", kWiden, [](Array x, double order, int64_t dim, double limit) {
    const Array norms = norm_of_slices(x, order, dim);
    return x * where(norms > limit, limit / (norms + 1e-7), 1);
  });
  ops.define("_weight_norm | _weight_norm_interface (v, g, dim=0)", kWiden,
             [](Array direction, Array length, int64_t dim) {
               return direction *
                      (length / (dim == -1 ? norm(direction, 2, {}, true, {}) : norm_of_slices(direction, 2, dim)));
             });
}

}  // namespace

void define_distance(Operators& ops) {
  define_norms(ops);
  ops.define("dist(self, other, p=2)", kFloat,
             [](Array x, Array y, double order) { return norm(x - y, order, {}, false, {}); });
  ops.define("pairwise_distance(x1, x2, p=2, eps=1e-06, keepdim=False)", kFloat,
             [](Array x, Array y, double order, double epsilon, bool keep) {
               return norm(x - y + epsilon, order, {-1}, keep, {});
             });
  const auto between = [](Array x, Array y, double order, Ignored) { return distances(x, y, order); };
  ops.define("cdist(x1, x2, p=2, compute_mode=None)", kWiden, between);
  ops.define("_cdist_forward(x1, x2, p, compute_mode)", kWiden, between);
  ops.define("_euclidean_dist(x1, x2)", kWiden, [](Array x, Array y) { return distances(x, y, 2); });
  ops.define("pdist | _pdist_forward (self, p=2)", kWiden, [](Builder& b, Array x, double order) {
    const Expr count = x.size(0);
    return gather(distances(x, x, order), triangle(b, count, count, 1, false, sym::floor_div(count * (count - 1), 2)));
  });
  ops.define("cosine_similarity(x1, x2, dim=1, eps=1e-08)", kFloat, [](Array x, Array y, int64_t dim, double epsilon) {
    const Arrays both = ir::broadcast_together({x, y});
    const Axes axis = axes_of(std::array{dim}, both[0].rank());
    const auto unit = [&](Array v) { return v / maximum(vector_norm(v, 2, axis), epsilon); };
    return (unit(both[0]) * unit(both[1])).sum(axis).squeeze(axis);
  });
}

}  // namespace lowbeam::aten
