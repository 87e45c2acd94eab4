#include "passes/raise/attention.h"

#include <cmath>
#include <limits>

#include "passes/match.h"
#include "passes/simplify/simplify.h"

namespace lowbeam::passes {
namespace {

using enum BinaryKind;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
/// Bounds the search, which tries both sides of every sum.
constexpr int kMaxSteps = 10;

struct Mask {
  /// Added to the scores, unless it is bool.
  Value values;
  /// For a bool mask: the value that keeps a score, and the number that replaces the other scores.
  bool keeps_where = true;
  double hidden_score = 0;
  bool is_subtracted = false;
};

/// The input of a softmax: `scale * matmul`, with the masks then applied in order.
struct Scores {
  Value matmul;
  double scale = 1;
  std::vector<Mask> masks{};
};

bool is_float_cast(Value node) { return node.is<ir::Cast>() && is_float(node.input().dtype()); }

bool regroups_batches(Value node) {
  return node.is<ir::Reshape>() && node.rank() >= 2 && node.input().rank() >= 2 &&
         ir::trailing(node.shape(), 2) == ir::trailing(node.input().shape(), 2);
}

std::optional<Scores> match_scores(const Rewriter& b, Value node, int steps_left) {
  const auto inside = [&](Value input) {
    return steps_left > 0 && b.is_sole_use(input) ? match_scores(b, input, steps_left - 1) : std::nullopt;
  };
  if (node.is<ir::MatMul>() && node.rank() >= 2) return Scores{node};
  if (is_float_cast(node) || regroups_batches(node)) return inside(node.input());
  if (const std::optional<WithNumber> scaling = match_scaling(node)) {
    std::optional<Scores> scores = inside(scaling->operand);
    if (!scores || !scores->masks.empty() || !std::isnormal(scaling->number)) return std::nullopt;
    scores->scale *= scaling->number;
    return scores;
  }
  const auto masked = [&](Value input, const Mask& mask) {
    std::optional<Scores> scores = inside(input);
    if (scores) scores->masks.push_back(mask);
    return scores;
  };
  if (node.is(kAdd)) {
    const std::optional<Scores> scores = masked(node.input(0), {node.input(1)});
    return scores ? scores : masked(node.input(1), {node.input(0)});
  }
  if (node.is(kSub)) return masked(node.input(0), {.values = node.input(1), .is_subtracted = true});
  for (const int kept : {1, 2}) {
    const std::optional<double> hidden = node.is<ir::Select>() ? node.input(3 - kept).number() : std::nullopt;
    if (hidden && !std::isnan(*hidden)) return masked(node.input(kept), {node.input(0), kept == 1, *hidden});
  }
  return std::nullopt;
}

/// Converts a mask to an additive term for the float32 scores. Returns null if that is not possible.
Value as_term(Rewriter& b, const Mask& mask, DType dtype) {
  if (mask.values.dtype() == DType::kBool) {
    if (mask.hidden_score > ir::Attention::kHiddenBelow) return {};
    const Value zero = b.constant({dtype, 0}, mask.values.shape());
    const Value hidden = b.constant_like(zero, mask.hidden_score);
    return mask.keeps_where ? b.select(mask.values, zero, hidden) : b.select(mask.values, hidden, zero);
  }
  const Value added = mask.is_subtracted ? b.unary(UnaryKind::kNeg, mask.values) : mask.values;
  const Value term = b.cast(added, dtype);
  if (added.dtype() != DType::kF16) return term;
  // In float16, adding the lowest number absorbs the scores, so a fully masked row is uniform. Keep that in float32.
  const Value is_lowest = b.binary(kEqual, added, b.constant(Scalar::lowest(DType::kF16), term.shape()));
  return b.select(is_lowest, b.constant(Scalar::lowest(dtype), term.shape()), term);
}

/// Merges the masks into one equivalent mask. Returns null if there is none.
Value combine_masks(Rewriter& b, const std::vector<Mask>& masks, const ir::Shape& shape, ir::Attention& attention) {
  if (const Mask& only = masks.front(); masks.size() == 1 && only.values.dtype() == DType::kBool) {
    attention.hidden_score = only.hidden_score;
    return b.reshape(only.keeps_where ? only.values : b.unary(UnaryKind::kNot, only.values), shape);
  }
  Value sum;
  for (const Mask& mask : masks) {
    Mask once = mask;  // so that later passes still see along which axes it repeats
    once.values = unbroadcast(mask.values);
    const Value term = as_term(b, once, DType::kF32);
    if (!term) return {};
    const Value aligned = b.reshape(b.broadcast(term, mask.values.shape()), shape);
    if (sum && mask.values.dtype() == DType::kBool) {  // a bool mask overrides what earlier masks added
      const Value condition = b.reshape(mask.values, shape);
      sum = mask.keeps_where ? b.select(condition, sum, aligned) : b.select(condition, aligned, sum);
    } else {
      sum = sum ? b.add(sum, aligned) : aligned;
    }
  }
  return sum;
}

/// Matches `select(any(scores != -inf), softmax(scores), 0)`, the decomposition of SDPA. Returns the softmax or null.
Value match_guarded_softmax(Value node) {
  if (!node.is<ir::Select>()) return {};
  Value condition = unbroadcast(node.input(0));
  const bool is_negated = condition.is(UnaryKind::kNot);
  if (is_negated) condition = condition.input();
  const Value softmax = node.input(is_negated ? 2 : 1);
  const Value is_visible = match_row_reduction(condition, ReduceKind::kMax);
  if (node.input(is_negated ? 1 : 2).number() != 0 || !softmax.is<ir::Softmax>() || !is_visible ||
      !is_visible.is(UnaryKind::kNot))
    return {};
  const std::optional<WithNumber> test = match_with_number(is_visible.input(), kEqual);
  return test && test->operand == softmax.input() && test->number == kMinusInfinity ? softmax : Value();
}

/// Moves a constant factor from `x` into the scale. In half precision, it is applied between two casts.
Value unscaled(Value x, double& scale) {
  const bool is_rounded = is_float_cast(x) && is_half(x.dtype());
  const std::optional<WithNumber> scaling = match_scaling(is_rounded ? x.input() : x);
  if (!scaling || !std::isnormal(scaling->number)) return x;
  const Value operand = is_rounded && is_float_cast(scaling->operand) ? scaling->operand.input() : scaling->operand;
  if (operand.dtype() != x.dtype()) return x;
  scale *= scaling->number;
  return operand;
}

Value raise_attention_matmul(Rewriter& b, Value node) {
  if (!node.is<ir::MatMul>() || node.rank() < 2 || compute_type(node.dtype()) != DType::kF32) return {};
  Value weights = node.input(0);
  while (b.is_sole_use(weights) && (is_float_cast(weights) || regroups_batches(weights))) weights = weights.input();
  const Value guarded = match_guarded_softmax(weights);
  const Value softmax = guarded ? guarded : weights;
  if (!softmax.is<ir::Softmax>() || !b.is_sole_use(weights) || !b.is_sole_use(softmax)) return {};
  const std::optional<Scores> scores = match_scores(b, softmax.input(), kMaxSteps);
  if (!scores || scores->matmul.input().dtype() != node.dtype() || node.input().dtype() != node.dtype()) return {};

  ir::Attention attention{.scale = scores->scale, .masked_row_gives_zero = static_cast<bool>(guarded)};
  const ir::Shape batch = ir::leading(node.shape(), 2);
  const auto batched = [&](Value x) {
    const ir::Shape shape = ir::joined(batch, ir::trailing(x.shape(), 2));
    return x.rank() == 2 ? b.broadcast(x, shape) : b.reshape(x, shape);
  };
  std::vector<Value> inputs = {batched(unscaled(scores->matmul.input(0), attention.scale)),
                               b.transpose(batched(unscaled(scores->matmul.input(1), attention.scale))),
                               batched(node.input(1))};
  if (!scores->masks.empty()) {
    inputs.push_back(combine_masks(b, scores->masks, node.input(0).shape(), attention));
    if (!inputs.back()) return {};
  }
  return b.emit(attention, inputs);
}

// cast(attention(cast(q), cast(k), cast(v))) -> attention(q, k, v): it computes in float32 anyway.
Value drop_widening(Rewriter& b, Value node) {
  if (!node.is<ir::Cast>() || !is_half(node.dtype())) return {};
  const Value attention = node.input();
  if (!attention.is<ir::Attention>() || attention.dtype() != DType::kF32 || !b.is_sole_use(attention)) return {};
  std::vector<Value> inputs = attention.inputs();
  for (Value& input : std::span(inputs).first(3)) {
    if (!input.is<ir::Cast>() || input.input().dtype() != node.dtype()) return {};
    input = input.input();
  }
  b.set_origin_like(attention);
  return b.emit(attention.op(), inputs);
}

}  // namespace

ir::Graph raise_attention(const ir::Graph& graph) {
  std::vector<Rule> rules = {raise_attention_matmul, drop_widening};
  add_view_rules(rules);  // the keys' two transposes must cancel before their cast can be seen
  return rewrite(graph, rules);
}

}  // namespace lowbeam::passes
