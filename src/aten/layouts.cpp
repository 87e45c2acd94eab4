#include "aten/layouts.h"

#include <algorithm>

#include "base/checked.h"
#include "base/error.h"

namespace lowbeam::aten {
namespace {

using formats::RecordedSize;
using formats::RecordedTensor;

ir::Axes all_axes_of(const RecordedTensor& tensor) { return ir::all_axes(static_cast<int>(tensor.sizes.size())); }

/// Whether the tensor is contiguous with its axes in this order. Data-dependent sizes and strides are assumed to match.
bool is_dense(const RecordedTensor& tensor, const ir::Axes& order) {
  if (std::ranges::count(tensor.sizes, 0, &RecordedSize::value) != 0) return true;
  int64_t expected = 1;
  for (auto axis = order.rbegin(); axis != order.rend() && expected > 0; ++axis) {
    const int64_t size = tensor.sizes[*axis].value;
    const int64_t stride = tensor.strides[*axis].value;
    if (size != 1 && stride >= 0 && stride != expected) return false;
    expected = checked_mul(expected, size);
  }
  return true;
}

}  // namespace

bool is_contiguous(const RecordedTensor& tensor) { return is_dense(tensor, all_axes_of(tensor)); }

// A copy made by `reshape` is contiguous, whereas a view is contiguous exactly if its source is.
bool was_viewed(const RecordedTensor& source, const RecordedTensor& result) {
  if (source.dtype.code != result.dtype.code || source.device != result.device) return false;
  if (!std::ranges::equal(source.sizes, result.sizes, {}, &RecordedSize::value, &RecordedSize::value)) {
    return is_contiguous(source) == is_contiguous(result);
  }
  return std::ranges::all_of(all_axes_of(source), [&](int axis) {
    return source.sizes[axis].value == 1 || source.strides[axis].value == result.strides[axis].value;
  });
}

ir::Axes order_in_memory(const RecordedTensor& tensor) {
  ir::Axes order = all_axes_of(tensor);
  if (is_dense(tensor, order)) return order;
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return tensor.strides[axis].value; });
  if (!is_dense(tensor, order)) {
    fail("it addresses memory that was exported with gaps or overlaps; make that tensor contiguous first");
  }
  return order;
}

}  // namespace lowbeam::aten
