#include "backends/cuda/steps/layouts.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/checked.h"
#include "ir/shapes.h"

namespace lowbeam::cuda {
namespace {

constexpr int64_t kAlignment = 16;

bool is_in_range(int64_t size) { return size > 0 && size <= INT32_MAX; }

/// Describes a matrix's memory as the column-major matrix that is its transpose.
std::optional<ColumnMajor> transpose_of(const ConcreteView& matrix) {
  if (!std::ranges::all_of(matrix.sizes, is_in_range)) return std::nullopt;
  for (const auto& [outer, inner] : {std::pair(1, 2), std::pair(2, 1)}) {
    const int64_t length = matrix.sizes[inner];
    const int64_t leading = matrix.sizes[outer] == 1 ? length : matrix.strides[outer];
    if ((length > 1 && matrix.strides[inner] != 1) || leading < length || !is_in_range(leading)) continue;
    const int64_t batch_stride = matrix.sizes[0] == 1 ? 0 : matrix.strides[0];
    const int64_t common = std::gcd(std::gcd(matrix.offset, leading), batch_stride) * size_of(matrix.dtype);
    return ColumnMajor{length,
                       matrix.sizes[outer],
                       leading,
                       batch_stride,
                       static_cast<int>(std::gcd(common, kAlignment)),
                       /*is_transposed=*/inner == 1};
  }
  return std::nullopt;
}

/// cuDNN checks strides even on axes of size 1, so those get the stride of a dense outer axis.
std::optional<Strided> heads_of(const ConcreteView& array) {
  const int64_t granule = kAlignment / size_of(array.dtype);
  Strided heads{array.dtype, array.sizes, array.strides};
  int64_t reach = granule;
  for (size_t axis = 0; axis < array.sizes.size(); ++axis)
    reach = std::max(reach, array.sizes[axis] * array.strides[axis]);
  for (size_t axis = 0; axis + 1 < array.sizes.size(); ++axis) {
    if (array.sizes[axis] == 1) heads.strides[axis] = round_up(reach, granule);
    if (heads.strides[axis] == 0 || heads.strides[axis] % granule != 0) return std::nullopt;
  }
  const bool fits = std::ranges::all_of(array.sizes, is_in_range) && is_in_range(reach);
  return fits && array.strides.back() == 1 && array.offset % granule == 0 ? std::optional(heads) : std::nullopt;
}

/// cuDNN has no 1-D convolution, so a second spatial axis of size 1 is added.
Extents with_two_axes(Extents spatial, int64_t filler) {
  if (spatial.size() == 1) spatial.insert(spatial.begin(), filler);
  return spatial;
}

/// Describes a dense [N, spatial..., C] array in cuDNN's axis order.
Strided channels_first(DType dtype, const Extents& sizes) {
  Extents full = with_two_axes({sizes.begin() + 1, sizes.end() - 1}, 1);
  full.insert(full.begin(), sizes.front());
  full.push_back(sizes.back());
  const ir::Axes order = ir::moving_order(static_cast<int>(full.size()), static_cast<int>(full.size()) - 1, 1);
  return {dtype, ir::permuted(full, order), ir::permuted(dense_strides(full), order)};
}

}  // namespace

std::optional<GemmProblem> gemm_problem(const ConcreteView& result, const ConcreteView& left, const ConcreteView& right,
                                        const std::optional<ConcreteView>& addend) {
  const std::optional<ColumnMajor> a = transpose_of(right);
  const std::optional<ColumnMajor> b = transpose_of(left);
  const std::optional<ColumnMajor> c = transpose_of(addend.value_or(result));
  const std::optional<ColumnMajor> d = transpose_of(result);
  if (!a || !b || !c || !d || c->is_transposed || d->is_transposed) return std::nullopt;
  return GemmProblem{left.dtype, result.dtype, result.sizes[0], *a, *b, *d, addend ? c : std::nullopt};
}

std::optional<AttentionProblem> attention_problem(std::span<const ConcreteView> operands, double scale,
                                                  bool is_causal) {
  const bool is_ragged = operands.size() > 4;
  const auto bound_of = [](int64_t size) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(size)); };
  // The bounds also span the gaps between items. That on the keys costs nothing, so it is no less than the queries'.
  const auto rows_of = [&](size_t count) {
    int64_t rows = 1;
    for (const ConcreteView& each : operands.first(count))
      rows = std::max({rows, each.sizes[2], each.strides[0] / each.strides[2]});
    return bound_of(rows);
  };
  std::vector<Strided> arrays;
  for (ConcreteView operand : operands.first(4)) {
    if (is_ragged) {
      operand.sizes[0] = bound_of(operand.sizes[0]);
      operand.sizes[2] = rows_of(arrays.size() < 2 ? 2 : 4);
      operand.strides[0] = operand.sizes[2] * operand.strides[2];
    }
    std::optional<Strided> heads = heads_of(operand);
    if (!heads) return std::nullopt;
    if (is_ragged && operand.sizes[1] == 1) heads->strides[1] = operand.sizes[3];
    arrays.push_back(*heads);
  }
  return AttentionProblem{
      arrays[0], arrays[1], arrays[2], arrays[3], std::bit_cast<uint32_t>(static_cast<float>(scale)),
      is_causal, is_ragged};
}

std::optional<ConvolutionProblem> convolution_problem(const ir::PatchMatMul& op, const ConcreteView& result,
                                                      const ConcreteView& input) {
  if (element_count(input.sizes) == 0 || result.dtype != input.dtype) return std::nullopt;
  Extents filters = {result.sizes.back()};
  filters.insert(filters.end(), op.size.begin(), op.size.end());
  filters.push_back(input.sizes.back() / op.groups);
  const auto along = [](const ir::Axes& list, int64_t filler) {
    return with_two_axes({list.begin(), list.end()}, filler);
  };
  return ConvolutionProblem{channels_first(result.dtype, result.sizes),
                            channels_first(input.dtype, input.sizes),
                            channels_first(input.dtype, filters),
                            along(op.window.stride, 1),
                            along(op.window.dilation, 1),
                            along(op.window.before, 0),
                            along(op.window.after, 0)};
}

}  // namespace lowbeam::cuda
