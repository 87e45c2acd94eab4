// Losses, which a model computes when it is given labels.
#include <numbers>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

using enum Promotion;

// PyTorch's codes for the `reduction` argument.
enum Reduction : uint8_t { kNoReduction, kMean, kSum };

Array total(Array x) { return x.flatten().sum({0}).reshape({}); }

Array reduced(Array losses, int64_t reduction) {
  return reduction == kNoReduction ? losses : reduction == kMean ? total(losses) / losses.count() : total(losses);
}

Array weighted(Array x, const MaybeArray& weight) { return weight ? x * *weight : x; }

/// The loss, and the total weight that a mean divides by.
Arrays negative_log_likelihood(Array log_probs, Array target, const MaybeArray& weight, int64_t reduction, Expr ignored,
                               double smoothing) {
  const Array rows = log_probs.move_axis(log_probs.rank() == 1 ? 0 : 1, -1);
  const Array classes = target.cast(DType::kI64).reshape(ir::leading(rows.shape(), 1));
  const Array is_valid = classes != ignored;
  const Array safe = where(is_valid, classes, 0);
  const Array terms = -weighted(rows, weight);
  Array losses = take_along(terms, -1, safe.unsqueeze(-1));
  if (smoothing != 0) losses = losses * (1 - smoothing) + terms.mean({-1}) * smoothing;
  losses = where(is_valid, losses.squeeze({-1}), 0);
  const Array divisor = total(where(is_valid, weight ? take(*weight, 0, safe) : losses.filled(1), 0));
  if (reduction == kNoReduction) return {losses, log_probs.rank() == 1 ? divisor : divisor.filled(0)};
  return {reduction == kMean ? total(losses) / divisor : total(losses), divisor};
}

Array huber(Array difference, double delta) {
  return where(abs(difference) < delta, difference * difference / 2, delta * (abs(difference) - delta / 2));
}

void define_regression(Operators& ops) {
  ops.define("mse_loss(self, target, reduction=1)", kFloat,
             [](Array x, Array y, int64_t reduction) { return reduced((x - y) * (x - y), reduction); });
  ops.define("l1_loss(self, target, reduction=1)", kFloat,
             [](Array x, Array y, int64_t reduction) { return reduced(abs(x - y), reduction); });
  ops.define("huber_loss(self, target, reduction=1, delta=1)", kFloat,
             [](Array x, Array y, int64_t reduction, double delta) { return reduced(huber(x - y, delta), reduction); });
  ops.define("smooth_l1_loss(self, target, reduction=1, beta=1)", kFloat,
             [](Array x, Array y, int64_t reduction, double beta) {
               return reduced(beta == 0 ? abs(x - y) : huber(x - y, beta) / beta, reduction);
             });
  ops.define("poisson_nll_loss(input, target, log_input, full, eps, reduction)", kFloat,
             [](Array x, Array y, bool is_log, bool adds_stirling, double epsilon, int64_t reduction) {
               const Array loss = is_log ? exp(x) - y * x : x - y * log(x + epsilon);
               const Array stirling = where(y > 1, y * log(y) - y + log(2 * std::numbers::pi * y) / 2, 0);
               return reduced(adds_stirling ? loss + stirling : loss, reduction);
             });
}

void define_likelihoods(Operators& ops) {
  const auto likelihood = [](Array log_probs, Array target, MaybeArray weight, int64_t reduction, Expr ignored) {
    return negative_log_likelihood(log_probs, target, weight, reduction, ignored, 0);
  };
  ops.define("nll_loss | nll_loss2d | nll_loss_nd (self, target, weight=None, reduction=1, ignore_index=-100)", kWiden,
             likelihood);
  ops.define("nll_loss_forward | nll_loss2d_forward (self, target, weight, reduction, ignore_index)", kWiden,
             likelihood);
  ops.define("cross_entropy_loss(self, target, weight=None, reduction=1, ignore_index=-100, label_smoothing=0)", kWiden,
             [](Array x, Array target, MaybeArray weight, int64_t reduction, Expr ignored, double smoothing) {
               const int axis = x.rank() == 1 ? 0 : 1;
               const Array log_probs = log_softmax(x, {axis});
               if (!is_float(target.dtype())) {
                 return negative_log_likelihood(log_probs, target, weight, reduction, ignored, smoothing)[0];
               }
               const Array probabilities = target * (1 - smoothing) + target.filled(smoothing) / x.size(axis);
               return reduced(
                   -weighted((log_probs * probabilities).move_axis(axis, -1), weight).sum({-1}).squeeze({-1}),
                   reduction);
             });
  ops.define("binary_cross_entropy(self, target, weight=None, reduction=1)", kFloat,
             [](Array x, Array y, MaybeArray weight, int64_t reduction) {
               return reduced(weighted((y - 1) * maximum(log1p(-x), -100) - y * maximum(log(x), -100), weight),
                              reduction);
             });
  ops.define("binary_cross_entropy_with_logits(self, target, weight=None, pos_weight=None, reduction=1)", kFloat,
             [](Array x, Array y, MaybeArray weight, MaybeArray positive, int64_t reduction) {
               const Array likely = positive ? log_sigmoid(x) * ((*positive - 1) * y + 1) : log_sigmoid(x);
               return reduced(weighted((1 - y) * x - likely, weight), reduction);
             });
  ops.define("kl_div(self, target, reduction=1, log_target=False)", kFloat,
             [](Array x, Array y, int64_t reduction, bool is_log) {
               return reduced(is_log ? exp(y) * (y - x) : x_log_y(y, y) - y * x, reduction);
             });
}

void define_margins(Operators& ops) {
  ops.define("soft_margin_loss(self, target, reduction=1)", [](Array x, Array y, int64_t reduction) {
    return reduced(log1p(exp(-x * y.cast(x.dtype()))).widened(), reduction).cast(x.dtype());
  });
  ops.define("margin_ranking_loss(input1, input2, target, margin=0, reduction=1)", kFloat,
             [](Array first, Array second, Array y, double margin, int64_t reduction) {
               return reduced(maximum(margin - y * (first - second), 0), reduction);
             });
  ops.define("hinge_embedding_loss(self, target, margin=1, reduction=1)", kFloat,
             [](Array x, Array y, double margin, int64_t reduction) {
               return reduced(where(y != 1, maximum(margin - x, 0), 0) + where(y != -1, x, 0), reduction);
             });
  ops.define("cosine_embedding_loss(input1, input2, target, margin=0, reduction=1)", kFloat,
             [](Array first, Array second, Array y, double margin, int64_t reduction) {
               const auto dot = [](Array u, Array v) { return (u * v).sum({-1}).squeeze({-1}); };
               const Array cosine =
                   dot(first, second) / sqrt((dot(first, first) + 1e-12) * (dot(second, second) + 1e-12));
               return reduced(where(y == 1, 1 - cosine, where(y == -1, maximum(cosine - margin, 0), 0)), reduction);
             });
  ops.define(
      "triplet_margin_loss(anchor, positive, negative, margin=1, p=2, eps=1e-06, swap=False, reduction=1)", kFloat,
      [](Array anchor, Array near, Array far, double margin, double order, double epsilon, bool swaps,
         int64_t reduction) {
        const auto distance = [&](Array u, Array v) { return vector_norm(u - v + epsilon, order, {-1}).squeeze({-1}); };
        const Array apart = swaps ? minimum(distance(anchor, far), distance(near, far)) : distance(anchor, far);
        return reduced(maximum(margin + distance(anchor, near) - apart, 0), reduction);
      });
  ops.define("multi_margin_loss(self, target, p=1, margin=1, weight=None, reduction=1)", kWiden,
             [](Array x, Array target, double power, double margin, MaybeArray weight, int64_t reduction) {
               const Array rows = x.at_least(2);
               const Array classes = target.reshape({rows.size(0), 1});
               Array terms = pow(maximum(margin - take_along(rows, 1, classes) + rows, 0), power);
               if (weight) terms = terms * take(weight->flatten(), 0, classes);
               return reduced(where(rows.positions(1) == classes, 0, terms).mean({1}).reshape(target.shape()),
                              reduction);
             });
  ops.define("multilabel_margin_loss(self, target, reduction=1)", kWiden, [](Array x, Array target, int64_t reduction) {
    const Array rows = x.at_least(2);
    const Array is_valid = (target.at_least(2) >= 0).scan(ReduceKind::kMin, 1).unsqueeze(2);  // up to the first -1
    const Array labels = where(is_valid, target.at_least(2).unsqueeze(2), 0);
    const Array is_label = (is_valid & (labels == rows.positions(1))).max({1});
    const Array terms = maximum(1 - take_along(rows, 1, labels.squeeze({2})).unsqueeze(2) + rows.unsqueeze(1), 0);
    const Array losses = where(is_valid & ~is_label, terms, 0).sum({1, 2}) / rows.size(1);
    return reduced(losses.reshape(ir::leading(x.at_least(1).shape(), 1)), reduction);
  });
}

}  // namespace

void define_loss(Operators& ops) {
  define_regression(ops);
  define_likelihoods(ops);
  define_margins(ops);
}

}  // namespace lowbeam::aten
