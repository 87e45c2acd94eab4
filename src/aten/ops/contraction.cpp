// `einsum`, and the operators that are special cases of it.
#include <algorithm>

#include "aten/dims.h"
#include "aten/ops/arithmetic.h"
#include "aten/ops/contraction.h"
#include "aten/ops/diagonal.h"
#include "aten/ops/families.h"
#include "base/text.h"

namespace lowbeam::aten {
namespace {

/// An axis's label is a letter, or, for an axis under an ellipsis, its negative distance from the ellipsis's end.
using Labels = std::vector<int>;

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) != 0; }

struct Labelled {
  Array array;
  Labels labels;

  int axis(int label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }

  /// Permutes the axes into the order of the groups, and flattens each group into one axis.
  Array grouped(const std::vector<Labels>& groups) const {
    Axes order;
    Shape shape;
    for (const Labels& group : groups) {
      for (const int label : group) order.push_back(axis(label));
      shape.push_back(sym::product(sizes(group)));
    }
    return array.permute(order).reshape(shape);
  }

  Shape sizes(const Labels& group) const {
    Shape shape;
    for (const int label : group) shape.push_back(array.size(axis(label)));
    return shape;
  }

  /// Sums over the labels for which `is_dropped` holds.
  void drop(const std::function<bool(int label)>& is_dropped) {
    Axes axes;
    for (const int label : labels) {
      if (is_dropped(label)) axes.push_back(axis(label));
    }
    const Array wide = array.widened();
    array = (array.dtype() == DType::kBool ? wide.max(axes) : wide.sum(axes)).squeeze(axes).cast(array.dtype());
    labels = ir::permuted(labels, kept_axes(axes));
  }

  Axes kept_axes(const Axes& dropped) const {
    Axes kept = ir::all_axes(static_cast<int>(labels.size()));
    std::erase_if(kept, [&](int i) { return has(dropped, i); });
    return kept;
  }
};

Labelled without_repeats(Labelled x) {
  for (int second = 0; second < std::ssize(x.labels); ++second) {
    const int label = x.labels[second];
    if (const int first = x.axis(label); first < second) {
      Labels rest = ir::permuted(x.labels, x.kept_axes({first, second}));
      rest.push_back(label);
      return without_repeats({diagonal(x.array, 0, first, second), rest});
    }
  }
  return x;
}

/// Contracts two operands with one matmul, summing over the labels that are not `needed` later.
Labelled contract(Labelled x, Labelled y, const Labels& needed) {
  // An axis of size 1 is broadcast, which is the same as not having it.
  const auto is_spare = [&](const Labelled& own, const Labelled& other, int label) {
    if (!has(other.labels, label)) return !has(needed, label);
    return own.array.size(own.axis(label)) == 1 && other.array.size(other.axis(label)) != 1;
  };
  x.drop([&, before = x](int label) { return is_spare(before, y, label); });
  y.drop([&, before = y](int label) { return is_spare(before, x, label); });
  x.drop([&](int label) { return !has(y.labels, label) && !has(needed, label); });

  std::vector<Labels> batch;
  Labels labels;
  Labels rows;
  Labels depth;
  Labels columns;
  for (const int label : x.labels) {
    (!has(y.labels, label) ? rows : has(needed, label) ? labels : depth).push_back(label);
  }
  std::ranges::copy_if(y.labels, std::back_inserter(columns), [&](int label) { return !has(x.labels, label); });
  for (const int label : labels) batch.push_back({label});
  const auto matrices = [&](const Labelled& z, const Labels& first, const Labels& second) {
    std::vector<Labels> groups = batch;
    groups.insert(groups.end(), {first, second});
    return z.grouped(groups);
  };
  const Array left = matrices(x, rows, depth);
  const Array right = matrices(y, depth, columns);
  const Array product = depth.empty() ? times(left, right) : matmul(left, right);
  for (const Labels& more : {rows, columns}) labels.insert(labels.end(), more.begin(), more.end());
  return {product.regroup(-2, 2, ir::joined(x.sizes(rows), y.sizes(columns))), labels};
}

/// `rank` is that of the operand, or, for the result, the number of axes under its ellipsis.
Labels parse_labels(std::string_view term, int rank, bool is_result) {
  const size_t dots = term.find("...");
  const int hidden = dots == std::string::npos ? 0 : is_result ? rank : rank - static_cast<int>(term.size()) + 3;
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int back = hidden; back > 0; --back) labels.push_back(-back);
      i += 2;
    } else {
      labels.push_back(static_cast<unsigned char>(term[i]));
    }
  }
  if (!is_result && std::ssize(labels) != rank) {
    fail("the subscripts {} do not fit a tensor of rank {}", in_quotes(term), rank);
  }
  return labels;
}

Array tensordot(Array x, Array y, const Dims& own, const Dims& others) {
  if (own.size() != others.size()) fail("it needs as many dims of one tensor as of the other");
  const Labels left = ir::all_axes(x.rank());
  Labels right = ir::axes_between(x.rank(), x.rank() + y.rank());
  Labels needed = ir::all_axes(x.rank() + y.rank());
  const Axes summed = axes_of(own, x.rank());
  const Axes paired = axes_of(others, y.rank());
  for (size_t i = 0; i < std::min(summed.size(), paired.size()); ++i) std::erase(needed, right[paired[i]] = summed[i]);
  return contract({x, left}, {y, right}, needed).array;
}

Array cross(Array x, Array y, int64_t dim) {
  const int axis = axis_of(dim, std::max(x.rank(), y.rank()));
  const Arrays both = ir::broadcast_together({x, y});
  const auto minor = [&](int i, int j) {
    return both[0].at(axis, i) * both[1].at(axis, j) - both[0].at(axis, j) * both[1].at(axis, i);
  };
  return ir::stack({minor(1, 2), minor(2, 0), minor(0, 1)}, axis);
}

}  // namespace

Array einsum(std::string equation, const Arrays& operands) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(operands)) fail("it needs subscripts for each tensor");
  std::vector<Labelled> labelled;
  std::map<int, int> counts;
  for (const Array operand : operands) {
    const Labels labels = parse_labels(terms.substr(0, terms.find(',')), operand.rank(), false);
    terms.remove_prefix(terms.find(',') + 1);
    for (const int label : labels) ++counts[label];
    labelled.push_back(without_repeats({operand, labels}));
  }
  Labels result;
  for (const auto& [label, count] : counts) {
    if (label < 0 || count == 1) result.push_back(label);
  }
  if (arrow != std::string::npos) {
    result = parse_labels(equation.substr(arrow + 2), counts.empty() ? 0 : std::max(-counts.begin()->first, 0), true);
  }

  Labelled total = labelled[0];
  for (size_t i = 1; i < labelled.size(); ++i) {
    Labels needed = result;
    for (const Labelled& later : std::span(labelled).subspan(i + 1)) {
      needed.insert(needed.end(), later.labels.begin(), later.labels.end());
    }
    total = contract(total, labelled[i], needed);
  }
  total.drop([&](int label) { return !has(result, label); });
  if (!std::ranges::is_permutation(total.labels, result)) {
    fail("the result's subscripts must be distinct ones of the operands");
  }
  return total.grouped({result}).reshape(total.sizes(result));
}

void define_contraction(Operators& ops) {
  using enum Promotion;
  ops.define("einsum(equation, tensors, path=None)",
             [](const std::string& equation, const Arrays& operands, Ignored) { return einsum(equation, operands); });
  ops.define("tensordot(self, other, dims_self, dims_other)",
             [](Array x, Array y, const Dims& own, const Dims& others) { return tensordot(x, y, own, others); });
  ops.define("inner(self, other)", [](Array x, Array y) {
    const Dims last(x.rank() > 0 && y.rank() > 0 ? 1 : 0, -1);
    return tensordot(x, y, last, last);
  });
  ops.define("bilinear(input1, input2, weight, bias=None)", kWiden,
             [](Array x, Array y, Array weight, MaybeArray bias) {
               const Array product = einsum("...i,oij,...j->...o", {x, weight, y});
               return bias ? product + *bias : product;
             });
  ops.define("kron(self, other)", kCommon, [](Array x, Array y) {
    const int rank = std::max(x.rank(), y.rank());
    x = x.at_least(rank);
    y = y.at_least(rank);
    for (int axis = rank; axis-- > 0;) x = x.unsqueeze(axis + 1), y = y.unsqueeze(axis);
    Array product = times(x, y);
    for (int axis = 0; axis < rank; ++axis) product = product.merge(axis, 2);
    return product;
  });
  ops.define("linalg_vecdot(x, y, dim=-1)", kWiden, [](Array x, Array y, int64_t dim) {
    return reduce_along(x * y, dim, false, [](Array terms) { return Arrays{terms.sum({-1})}; })[0];
  });
  ops.define("linalg_cross(self, other, dim=-1)", kWiden,
             [](Array x, Array y, int64_t dim) { return cross(x, y, dim); });
  ops.define("cross(self, other, dim=None)", kWiden, [](Array x, Array y, std::optional<int64_t> dim) {
    return cross(x, y, dim.value_or(std::ranges::find(x.shape(), Expr(3)) - x.shape().begin()));
  });
}

}  // namespace lowbeam::aten
