// The norms whose parameters belong to channels: batch, instance and group norms.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "ir/high_level.h"

namespace lowbeam::aten {
namespace {

using enum Promotion;

struct Statistics {
  Array mean;
  Array variance;

  static Statistics over(Array x, const Axes& axes) {
    const Array mean = x.mean(axes);
    return {mean, ((x - mean) * (x - mean)).mean(axes)};
  }
};

/// Reshapes a per-channel vector so that it broadcasts against `x`.
Array per_channel(Array vector, Array x) {
  return vector.cast(x.dtype()).with_trailing_axes(std::max(x.rank() - 2, 0));
}

/// Folds the statistics and parameters into one multiplier and one addend per channel. If they come from weights, they
/// are computed once, and after a convolution they become its epilogue.
Array normalized(Array x, const Statistics& statistics, double epsilon, const MaybeArray& scale,
                 const MaybeArray& bias) {
  Array factor = 1 / sqrt(statistics.variance + epsilon);
  if (scale) factor = factor * per_channel(*scale, x);
  return x * factor + (bias ? per_channel(*bias, x) - statistics.mean * factor : -statistics.mean * factor);
}

Array group_norm(Array x, Expr groups, const MaybeArray& scale, const MaybeArray& bias, double epsilon) {
  if (x.rank() < 2) fail("it takes a batch of channels");
  Builder& b = x.builder();
  std::vector<Value> inputs = {x};
  const auto add = [&](Array vector) { inputs.push_back(conform(b, vector.cast(x.dtype()), {x.size(1)})); };
  if (scale || bias) add(scale ? *scale : bias->filled(1));
  if (bias) add(*bias);
  return {b, b.emit(ir::GroupNorm{groups, epsilon}, inputs)};
}

struct Running {
  MaybeArray mean;
  MaybeArray variance;
};

/// Returns the result, the mean and reciprocal standard deviation (empty unless `uses_input`), and then the updated
/// running statistics, if there are any.
Arrays batch_norm(Array x, const MaybeArray& scale, const MaybeArray& bias, const Running& running, bool uses_input,
                  double momentum, double epsilon, bool is_per_instance) {
  if (x.count() == 0 && x.rank() < 2) return {x, x, x};
  if (x.rank() < 2) fail("it takes a batch of channels");
  if (!uses_input) {
    if (!running.mean || !running.variance) fail("it needs running statistics");
    const Array empty = x.sibling(x.builder().constant({x.dtype(), 0}, {0}));
    return {normalized(x, {per_channel(*running.mean, x), per_channel(*running.variance, x)}, epsilon, scale, bias),
            empty, empty};
  }
  Axes axes = ir::axes_between(2, x.rank());
  if (!is_per_instance) axes.push_back(0);
  const Statistics own = Statistics::over(x, axes);
  Arrays results = {is_per_instance ? group_norm(x, x.size(1), scale, bias, epsilon)
                                    : standardized(x, own.mean, own.variance, epsilon, scale, bias),
                    own.mean.flatten(), 1 / sqrt(own.variance.flatten() + epsilon)};
  if (running.mean && running.variance) {
    const Expr count = sym::product(ir::permuted(x.shape(), axes));
    const auto next = [&](Array old, Array now) {
      return old.cast(x.dtype()) * (1 - momentum) + now.mean({0}).flatten() * momentum;
    };
    results.push_back(next(*running.mean, own.mean));
    results.push_back(next(*running.variance, own.variance * count / (count - 1)));
  }
  return results;
}

/// Writes the updated running statistics, if there are any, to the arguments.
Arrays in_place(Site& site, Arrays results) {
  if (results.size() > 3) {
    site.overwrite("running_mean", results[3]);
    site.overwrite("running_var", results[4]);
  }
  results.resize(3);
  return results;
}

}  // namespace

void define_channel_norm(Operators& ops) {
  using Maybe = MaybeArray;
  const auto functional = [](Array x, Maybe scale, Maybe bias, Maybe mean, Maybe variance, bool trains, double momentum,
                             double epsilon) {
    return batch_norm(x, scale, bias, {mean, variance}, trains, momentum, epsilon, false);
  };
  const auto native = [=](Site& site, Array x, Maybe scale, Maybe bias, Maybe mean, Maybe variance, bool trains,
                          double momentum, double epsilon) {
    return in_place(site, functional(x, scale, bias, mean, variance, trains, momentum, epsilon));
  };
  ops.define(
      "_native_batch_norm_legit_functional(input, weight, bias, running_mean, running_var, training, momentum, eps)",
      kWiden, functional);
  ops.define(
      "native_batch_norm | _native_batch_norm_legit (input, weight, bias, running_mean, running_var, training, "
      "momentum, eps)",
      kWiden, native);
  ops.define(
      "cudnn_batch_norm | miopen_batch_norm (input, weight, bias, running_mean, running_var, training, "
      "exponential_average_factor, epsilon)",
      kWiden, native);
  ops.define("_native_batch_norm_legit.no_stats(input, weight, bias, training, momentum, eps)", kWiden,
             [=](Array x, Maybe scale, Maybe bias, bool trains, double momentum, double epsilon) {
               return functional(x, scale, bias, {}, {}, trains, momentum, epsilon);
             });
  ops.define(
      "_native_batch_norm_legit_no_training | _batch_norm_no_update (input, weight, bias, running_mean, running_var, "
      "momentum, eps)",
      kWiden, [=](Array x, Maybe scale, Maybe bias, Maybe mean, Maybe variance, Ignored, double epsilon) {
        return functional(x, scale, bias, mean, variance, false, 0, epsilon);
      });
  for (const bool is_per_instance : {false, true}) {
    ops.define(fmt::format("{}_norm(input, weight, bias, running_mean, running_var, {}, momentum, eps, cudnn_enabled)",
                           is_per_instance ? "instance" : "batch", is_per_instance ? "use_input_stats" : "training"),
               kWiden,
               [=](Site& site, Array x, Maybe scale, Maybe bias, Maybe mean, Maybe variance, bool uses_input,
                   double momentum, double epsilon, Ignored) {
                 return in_place(site, batch_norm(x, scale, bias, {mean, variance}, uses_input, momentum, epsilon,
                                                  is_per_instance))[0];
               });
  }
  ops.define("group_norm(input, num_groups, weight=None, bias=None, eps=1e-05, cudnn_enabled=True)", kWiden,
             [](Array x, Expr groups, Maybe scale, Maybe bias, double epsilon, Ignored) {
               return group_norm(x, groups, scale, bias, epsilon);
             });
  ops.define("native_group_norm(input, weight, bias, N, C, HxW, group, eps)", kWiden,
             [](Array x, Maybe scale, Maybe bias, Ignored, Ignored, Ignored, Expr groups, double epsilon) {
               const Array result = group_norm(x, groups, scale, bias, epsilon);
               const auto [mean, variance] = group_statistics(x, groups);
               return Arrays{result, mean.squeeze({2}), 1 / sqrt(variance.squeeze({2}) + epsilon)};
             });
}

}  // namespace lowbeam::aten
