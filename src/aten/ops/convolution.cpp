#include <algorithm>
#include <numeric>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "base/limits.h"
#include "base/text.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

struct Options {
  Dims stride;
  Dims padding;
  Dims dilation;
  int64_t groups;
};

/// Calls `apply` with an input that has a batch axis.
Array batched(Array x, Array weight, const std::function<Array(Array)>& apply) {
  if (weight.rank() < 3) fail("its weight must have at least three axes");
  if (x.rank() == weight.rank() - 1) return apply(x.unsqueeze(0)).squeeze({0});
  if (x.rank() != weight.rank()) fail("its input has {} axes, and its weight {}", x.rank(), weight.rank());
  return apply(x);
}

Array emit(const ir::Convolution& op, Array x, Array weight, const MaybeArray& bias) {
  Builder& b = x.builder();
  std::vector<Value> inputs = {conform(b, x, with_size(x.shape(), x.normalize_axis(1), weight.size(1) * op.groups)),
                               weight};
  if (bias) inputs.push_back(conform(b, *bias, {weight.size(0)}));
  return {b, b.emit(op, inputs)};
}

ir::Convolution operation_for(Array weight, const Options& options) {
  const int spatial = weight.rank() - 2;
  const Axes padding = for_each_axis(options.padding, spatial);
  const ir::Convolution op{
      {for_each_axis(options.stride, spatial), for_each_axis(options.dilation, spatial), padding, padding},
      for_each_axis({options.groups}, 1)[0]};
  if (op.groups == 0 || std::ranges::min(op.window.stride) == 0 || std::ranges::min(op.window.dilation) == 0) {
    fail("its stride, dilation and groups must be positive");
  }
  return op;
}

Array convolve(Array input, Array weight, const MaybeArray& bias, const Options& options, bool keeps_size = false) {
  return batched(input, weight, [&](Array x) {
    ir::Convolution op = operation_for(weight, options);
    for (int i = 0; keeps_size && i < weight.rank() - 2; ++i) {
      const Expr total = (weight.size(2 + i) - 1) * op.window.dilation[i];
      const Expr before = sym::floor_div(total, 2);
      if (total.is_constant()) {
        op.window.before[i] = for_each_axis({before.constant_term()}, 1)[0];
        op.window.after[i] = static_cast<int>((total - before).constant_term());
      } else {
        x = pad(x, 2 + i, before, total - before);
      }
    }
    return emit(op, x, weight, bias);
  });
}

/// Decomposes a transposed convolution into ordinary ones (the polyphase decomposition). Along an axis, the outputs
/// with the same index modulo the stride use an evenly spaced subset of the taps, so no zeros are inserted. The phases
/// are interleaved with the channels last, which lets an engine write each straight to its place.
class Phases {
 public:
  Phases(const ir::Convolution& transposed, Shape lengths)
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
      return emit(plain_, x, filters.merge(0, 2), {}).move_axis(1, -1).regroup(1 + i, 1, {op_.groups, filters.size(1)});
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
    limits::kPhases.check(stride, "its stride");
    const int64_t period = stride / std::gcd(stride, dilation);
    std::map<int64_t, Array> by_phase;
    for (int64_t first = 0; first < period && sym::less(first, taps) != 0; ++first) {
      const Array own = filters.slice(3 + i, first, sym::ceil_div(taps - first, period), period);
      const int64_t shift = first * dilation - op_.window.before[i];
      const int64_t phase = (shift % stride + stride) % stride;
      by_phase[phase] = convolve_part(x, own, i, dilation * period / stride, (phase - shift) / stride,
                                      sym::ceil_div(lengths_[i], stride));
    }
    if (by_phase.empty()) fail("its window is empty");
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
    plain_.window.before[i] = is_static ? for_each_axis({before.constant_term()}, 1)[0] : 0;
    plain_.window.after[i] = is_static ? for_each_axis({after.constant_term()}, 1)[0] : 0;
    return spread(is_static ? x : pad(x, 2 + i, before, after), flip(filters, 3 + i), i + 1)
        .slice(1 + i, before - (reach - start), count);
  }

  ir::Convolution op_;
  /// The result's spatial sizes.
  Shape lengths_;
  ir::Convolution plain_;
};

Array convolve_transposed(Array input, Array weight, const MaybeArray& bias, const Options& options,
                          const Dims& extra) {
  return batched(input, weight, [&](Array x) {
    const ir::Convolution op = operation_for(weight, options);
    const int spatial = weight.rank() - 2;
    Shape lengths;
    for (int i = 0; i < spatial; ++i) {
      lengths.push_back((x.size(2 + i) - 1) * op.window.stride[i] + (weight.size(2 + i) - 1) * op.window.dilation[i] +
                        1 + for_each_axis(extra, spatial)[i] - op.window.before[i] - op.window.after[i]);
    }
    const Array filters = weight.regroup(0, 1, {op.groups, sym::floor_div(weight.size(0), op.groups)}).transpose(1, 2);
    const Array result = Phases(op, lengths).spread(x, filters, 0).merge(1 + spatial, 2).move_axis(-1, 1);
    return bias ? result + bias->with_trailing_axes(spatial) : result;
  });
}

void define_convolutions_of_rank(Operators& ops, int rank) {
  const std::string ones = bracketed(Dims(rank, 1));
  const std::string zeros = bracketed(Dims(rank, 0));
  ops.define(fmt::format("conv{0}d(input, weight, bias=None, stride={1}, padding={2}, dilation={1}, groups=1)", rank,
                         ones, zeros),
             [](Array x, Array weight, MaybeArray bias, const Dims& stride, const Dims& padding, const Dims& dilation,
                int64_t groups) {
               return convolve(x, weight, bias, {stride, padding, dilation, groups});
             });
  ops.define(
      fmt::format("conv{0}d.padding(input, weight, bias=None, stride={1}, padding='valid', dilation={1}, groups=1)",
                  rank, ones),
      [](Array x, Array weight, MaybeArray bias, const Dims& stride, const std::string& padding, const Dims& dilation,
         int64_t groups) {
        if (padding != "valid" && padding != "same") fail("its padding must be 'valid' or 'same'");
        return convolve(x, weight, bias, {stride, {0}, dilation, groups}, padding == "same");
      });
  ops.define(fmt::format("conv_transpose{0}d{3}(input, weight, bias=None, stride={1}, padding={2}, output_padding={2}, "
                         "groups=1, dilation={1})",
                         rank, ones, zeros, rank == 1 ? "" : ".input"),
             [](Array x, Array weight, MaybeArray bias, const Dims& stride, const Dims& padding, const Dims& extra,
                int64_t groups, const Dims& dilation) {
               return convolve_transposed(x, weight, bias, {stride, padding, dilation, groups}, extra);
             });
}

}  // namespace

void define_convolution(Operators& ops) {
  for (const int rank : {1, 2, 3}) define_convolutions_of_rank(ops, rank);
  const auto general = [](Array x, Array weight, MaybeArray bias, const Dims& stride, const Dims& padding,
                          const Dims& dilation, bool transposed, const Dims& extra, int64_t groups) {
    const Options options{stride, padding, dilation, groups};
    return transposed ? convolve_transposed(x, weight, bias, options, extra) : convolve(x, weight, bias, options);
  };
  ops.define("convolution(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups)",
             general);
  ops.define(
      "_convolution(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups, benchmark, "
      "deterministic, cudnn_enabled, allow_tf32)",
      [=](Array x, Array weight, MaybeArray bias, const Dims& stride, const Dims& padding, const Dims& dilation,
          bool transposed, const Dims& extra, int64_t groups, Ignored, Ignored, Ignored,
          Ignored) { return general(x, weight, bias, stride, padding, dilation, transposed, extra, groups); });
  ops.define("conv_tbc(self, weight, bias, pad=0)", [](Array x, Array weight, Array bias, int64_t padding) {
    return convolve(x.move_axis(0, -1), weight.transpose(0, 2), bias, {{1}, {padding}, {1}, 1}).move_axis(-1, 0);
  });
}

}  // namespace lowbeam::aten
