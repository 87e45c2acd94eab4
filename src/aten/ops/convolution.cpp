#include <algorithm>

#include "aten/dims.h"
#include "aten/ops/families.h"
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

Array convolve_transposed(Array input, Array weight, const MaybeArray& bias, const Options& options,
                          const Dims& extra) {
  return batched(input, weight, [&](Array x) {
    const ir::ConvTranspose op{operation_for(weight, options), for_each_axis(extra, weight.rank() - 2)};
    Builder& b = x.builder();
    std::vector<Value> inputs = {conform(b, x, with_size(x.shape(), 1, weight.size(0))), weight};
    if (bias) inputs.push_back(conform(b, *bias, {weight.size(1) * op.convolution.groups}));
    return Array(b, b.emit(op, inputs));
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
