#include <algorithm>
#include <map>
#include <numeric>

#include "ir/high_level.h"
#include "ir/indexing.h"

namespace lowbeam::ir {
namespace {

/// Decomposes a transposed convolution into ordinary ones (the polyphase decomposition). Along an axis, the outputs
/// with the same index modulo the stride use an evenly spaced subset of the taps, so no zeros are inserted. The phases
/// are interleaved with the channels last, which lets an engine write each straight to its place.
class Phases {
 public:
  Phases(const Convolution& transposed, Shape lengths)
      : op_(transposed), lengths_(std::move(lengths)), plain_(transposed) {
    std::ranges::fill(plain_.window.stride, 1);
  }

  /// `filters` is [groups, outputs of a group, inputs of a group, window...], with the spatial axes before `i` already
  /// decomposed. The result is [N, spatial..., groups, outputs of a group].
  Array spread(Array x, Array filters, int i) {
    /// Phases with fewer output channels than this would leave most lanes of a matmul idle.
    constexpr int64_t kNarrow = 16;
    /// With a longer stride, there are too many phases to give each its own convolution.
    constexpr int64_t kLongStride = 4;
    if (i == std::ssize(lengths_)) {
      return x.sibling(x.builder().emit(plain_, {x, filters.merge(0, 2)}))
          .move_axis(1, -1)
          .regroup(1 + i, 1, {op_.groups, filters.size(1)});
    }
    const Expr taps = filters.size(3 + i);
    // No stride ever applies to a single pixel, so choose the one that needs no padding.
    const bool is_one_pixel = x.size(2 + i) == 1 && taps.is_constant() && taps != 0;
    const int64_t stride = is_one_pixel ? taps.constant_term() : op_.window.stride[i];
    const bool can_fold = op_.window.dilation[i] == 1 && sym::mod(taps, stride) == 0;
    const bool should_fold = taps == stride || filters.size(1).range().max < kNarrow || stride > kLongStride;
    return can_fold && should_fold ? as_channels(x, filters, i, stride) : one_by_one(x, filters, i);
  }

 private:
  /// One convolution computes all the phases, as further output channels. It may compute a few outputs too many.
  Array as_channels(Array x, Array filters, int i, int64_t stride) {
    const int64_t padding = op_.window.before[i];
    const Shape by_phase = {sym::floor_div(filters.size(3 + i), stride), stride};
    const Array folded = filters.regroup(3 + i, 1, by_phase).move_axis(4 + i, 1).merge(1, 2);
    const Array phases =
        convolve_part(x, folded, i, 1, padding / stride, sym::ceil_div(padding % stride + lengths_[i], stride));
    return phases.regroup(phases.rank() - 1, 1, {stride, filters.size(1)})
        .move_axis(-2, 2 + i)
        .merge(1 + i, 2)
        .slice(1 + i, padding % stride, lengths_[i]);
  }

  Array one_by_one(Array x, Array filters, int i) {
    const int64_t stride = op_.window.stride[i];
    const int64_t dilation = op_.window.dilation[i];
    const Expr taps = filters.size(3 + i);
    const int64_t period = stride / std::gcd(stride, dilation);
    std::map<int64_t, Array> by_phase;
    for (int64_t first = 0; first < period && sym::less(first, taps) != 0; ++first) {
      const Array own = filters.slice(3 + i, first, sym::ceil_div(taps - first, period), period);
      const int64_t shift = first * dilation - op_.window.before[i];
      const int64_t phase = (shift % stride + stride) % stride;
      by_phase[phase] = convolve_part(x, own, i, dilation * period / stride, (phase - shift) / stride,
                                      sym::ceil_div(lengths_[i], stride));
    }
    Arrays parts(stride, by_phase.begin()->second.filled(0));
    for (const auto& [phase, part] : by_phase) parts[phase] = part;
    return stack(parts, 2 + i).merge(1 + i, 2).slice(1 + i, 0, lengths_[i]);
  }

  /// Along axis `i`, computes `count` outputs of the sum over j of filters[j] * x[output + start - j * dilation].
  Array convolve_part(Array x, Array filters, int i, int64_t dilation, int64_t start, Expr count) {
    const Expr reach = (filters.size(3 + i) - 1) * dilation;
    const Expr before = sym::max(reach - start, 0);
    const Expr after = sym::max(count + start - x.size(2 + i), 0);
    const bool is_static = before.is_constant() && after.is_constant();
    plain_.window.dilation[i] = static_cast<int>(dilation);
    plain_.window.before[i] = is_static ? static_cast<int>(before.constant_term()) : 0;
    plain_.window.after[i] = is_static ? static_cast<int>(after.constant_term()) : 0;
    return spread(is_static ? x : pad(x, 2 + i, before, after), flip(filters, 3 + i), i + 1)
        .slice(1 + i, before - (reach - start), count);
  }

  Convolution op_;
  /// The result's spatial sizes.
  Shape lengths_;
  Convolution plain_;
};

}  // namespace

Array define(const ConvTranspose& op, const Arrays& in) {
  const Array weight = in[1];
  const int spatial = weight.rank() - 2;
  const int groups = op.convolution.groups;
  Shape lengths;
  for (int i = 0; i < spatial; ++i) lengths.push_back(op.count(i, in[0].size(2 + i), weight.size(2 + i)));
  const Array filters = weight.regroup(0, 1, {groups, sym::floor_div(weight.size(0), groups)}).transpose(1, 2);
  const Array result = Phases(op.convolution, lengths).spread(in[0], filters, 0).merge(1 + spatial, 2).move_axis(-1, 1);
  return in.size() > 2 ? result + in[2].with_trailing_axes(spatial) : result;
}

}  // namespace lowbeam::ir
