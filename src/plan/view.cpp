#include "plan/view.h"

#include <algorithm>

namespace lowbeam::plan {
namespace {

View normalized(View view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  return view;
}

bool differ_in_one_axis(const ir::Shape& a, const ir::Shape& b) {
  if (a.size() != b.size()) return false;
  const auto [i, j] = std::ranges::mismatch(a, b);
  return i != a.end() && std::equal(i + 1, a.end(), j + 1);
}

ir::Shape without_ones(ir::Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

View View::dense(int buffer, const ir::Type& type) {
  View view{buffer, type.dtype, type.shape, std::vector<Expr>(type.shape.size(), 1), 0};
  for (int axis = view.rank() - 1; axis > 0; --axis) view.strides[axis - 1] = view.strides[axis] * view.shape[axis];
  return normalized(view);
}

std::optional<View> View::reshaped(const ir::Shape& to) const {
  // The two differing sizes are required to be equal, so only the expression for that size changes.
  if (differ_in_one_axis(shape, to)) return normalized({buffer, dtype, to, strides, offset});
  if (differ_in_one_axis(without_ones(shape), without_ones(to))) {
    const auto is_long = [](Expr size) { return size != 1; };
    View result{buffer, dtype, to, std::vector<Expr>(to.size(), 0), offset};
    auto from = shape.begin();
    for (int axis = 0; axis < result.rank(); ++axis) {
      if (!is_long(to[axis])) continue;
      from = std::find_if(from, shape.end(), is_long);
      result.strides[axis] = strides[from++ - shape.begin()];
    }
    return result;
  }

  // Each evenly strided run of the source is split among whole axes of the result, innermost first.
  View runs = *this;
  merge_axes({&runs, 1});
  View result{buffer, dtype, to, std::vector<Expr>(to.size(), 0), offset};
  int axis = result.rank() - 1;
  for (int run = runs.rank() - 1; run >= 0; --run) {
    Expr left = runs.shape[run];
    for (Expr stride = runs.strides[run]; axis >= 0 && (run == 0 || left != 1); stride = stride * to[axis--]) {
      const std::optional<Expr> rest = sym::exact_quotient(left, to[axis]);
      if (!rest && run > 0) return std::nullopt;
      left = rest.value_or(1);
      result.strides[axis] = stride;
    }
    if (run > 0 && left != 1) return std::nullopt;
  }
  return normalized(result);
}

View View::permuted(const ir::Axes& order) const {
  return {buffer, dtype, ir::permuted(shape, order), ir::permuted(strides, order), offset};
}

View View::sliced(const ir::Slice& slice) const {
  View result = *this;
  result.offset = offset + slice.start * strides[slice.axis];
  result.shape[slice.axis] = slice.length;
  result.strides[slice.axis] = strides[slice.axis] * slice.step;
  return normalized(result);
}

std::optional<View> View::after(Value node) const {
  if (const auto* permute = node.as<ir::Permute>()) return permuted(permute->order);
  if (const auto* slice = node.as<ir::Slice>()) return sliced(*slice);
  if (node.is<ir::Broadcast>()) return View{buffer, dtype, node.shape(), strides, offset};
  return reshaped(node.shape());
}

View View::axes(int first, int end) const {
  return {buffer,
          dtype,
          {shape.begin() + first, shape.begin() + end},
          {strides.begin() + first, strides.begin() + end},
          offset};
}

void merge_axes(std::span<View> views, int kept) {
  const auto erase = [&](int axis) {
    for (View& view : views) {
      view.shape.erase(view.shape.begin() + axis);
      view.strides.erase(view.strides.begin() + axis);
    }
  };
  for (int axis = views[0].rank() - kept - 1; axis >= 0; --axis) {
    const auto continues = [&](const View& view) {
      return view.strides[axis] == view.strides[axis + 1] * view.shape[axis + 1];
    };
    if (views[0].shape[axis] == 1) {
      erase(axis);
    } else if (axis + 1 < views[0].rank() - kept && std::ranges::all_of(views, continues)) {
      for (View& view : views) view.shape[axis + 1] = view.shape[axis] * view.shape[axis + 1];
      erase(axis);
    }
  }
}

}  // namespace lowbeam::plan
