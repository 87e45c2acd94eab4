#include "passes/raise/quantizers.h"

#include <algorithm>
#include <cmath>

#include "passes/lower/legalize.h"
#include "passes/lower/prepare_weights.h"
#include "passes/match.h"
#include "passes/quantize/dequantized.h"
#include "passes/quantize/nan_masks.h"
#include "passes/simplify/simplify.h"
#include "reference/evaluate.h"

namespace lowbeam::passes {
namespace {

using enum BinaryKind;
using ir::Shape;

/// Bounds on the elements of a value, which hold in every call.
struct ValueRange {
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();
  bool is_integral = false;

  bool fits(DType dtype) const { return is_integral && min >= lowest_byte(dtype) && max <= lowest_byte(dtype) + 255; }
};

struct Bounded {
  Value operand;
  Value limit;
};

/// min(x, limit) or max(x, limit), also as `where(x > limit, limit, x)` or `where(x < limit, limit, x)`.
std::optional<Bounded> match_bound(Value node, BinaryKind kind) {
  if (node.is(kind)) return Bounded{node.input(0), node.input(1)};
  if (!node.is<ir::Select>() || !node.input().is(kLess)) return std::nullopt;
  const Value compared = node.input().input(kind == kMin ? 1 : 0);
  if (node.input().input(kind == kMin ? 0 : 1) != node.input(1)) return std::nullopt;
  return compared == node.input(2) ? std::optional(Bounded{compared, node.input(1)}) : std::nullopt;
}

struct Clamped {
  Value operand;
  Value low;
  Value high;
};

std::optional<Clamped> match_clamp(Value node) {
  for (const BinaryKind last : {kMin, kMax}) {
    const std::optional<Bounded> outer = match_bound(node, last);
    const std::optional<Bounded> inner = outer ? match_bound(outer->operand, last == kMin ? kMax : kMin) : std::nullopt;
    if (!inner) continue;
    return last == kMin ? Clamped{inner->operand, inner->limit, outer->limit}
                        : Clamped{inner->operand, outer->limit, inner->limit};
  }
  return std::nullopt;
}

// matmul(int32(uint8(a + 128)), b) - 128 * sum(b) -> matmul(a, b), where a is int8. The shift makes a signed operand
// unsigned, as VNNI requires. torchao emits it when it exports on a processor with VNNI.
Value without_shift(Rewriter& b, Value difference) {
  if (!difference.is(kSub) || !difference.input().is<ir::MatMul>() || difference.dtype() != DType::kI32)
    return difference;
  const Value matmul = difference.input();
  const auto cast_from = [](Value value, DType dtype) {
    return value.is<ir::Cast>() && value.input().dtype() == dtype;
  };
  if (matmul.rank() != 2 || !cast_from(matmul.input(), DType::kU8) || !cast_from(matmul.input().input(), DType::kI32)) {
    return difference;
  }
  const std::optional<WithNumber> shifted = match_with_number(matmul.input().input().input(), kAdd);
  const std::optional<WithNumber> excess = match_with_number(unbroadcast(difference.input(1)), kMul);
  if (!shifted || shifted->number != 128 || !cast_from(shifted->operand, DType::kI8) || !excess ||
      excess->number != 128 || excess->operand != b.reduce(ReduceKind::kSum, matmul.input(1), {0})) {
    return difference;
  }
  b.set_origin_like(matmul);
  return b.matmul(shifted->operand, matmul.input(1));
}

std::optional<ir::Rounding> rounding_of(Value node) {
  if (node.is(UnaryKind::kRound)) return ir::Rounding::kNearest;
  if (node.is(UnaryKind::kFloor)) return ir::Rounding::kFloor;
  if (node.is(UnaryKind::kCeil)) return ir::Rounding::kCeil;
  return node.is(UnaryKind::kTrunc) ? std::optional(ir::Rounding::kTrunc) : std::nullopt;
}

// sign(x) * floor(abs(x)) -> trunc(x)
Value raise_truncation(Rewriter& b, Value node) {
  if (!node.is(kMul) || !node.input(1).is(UnaryKind::kFloor) || !node.input(1).input().is(UnaryKind::kAbs)) return {};
  const ir::Array x(b, node.input(1).input().input());
  return node.input() == ((x > 0).cast(x.dtype()) - (x < 0).cast(x.dtype())).value() ? trunc(x) : Value();
}

class QuantizerRaiser {
 public:
  QuantizerRaiser(const ir::Weights& weights, QuantizerForm form) : weights_(weights), form_(form) {}

  RaisedQuantizers run(const ir::Graph& graph) && {
    const Rule rule = [this](Rewriter& b, Value node) {
      read_.clear();
      const Value raised = raise(b, node);
      if (raised) frozen_.merge(read_);
      has_fired_ |= static_cast<bool>(raised);
      return raised;
    };
    ir::Graph raised =
        rewrite_once(simplify(form_ == QuantizerForm::kIntegers ? expand_high_level(graph) : graph), {&rule, 1});
    if (!has_fired_) return {graph, {}};
    return {has_masks_ ? defer_nans(raised, weights_) : std::move(raised), std::move(frozen_)};
  }

 private:
  Value raise(Rewriter& b, Value node) {
    if (form_ == QuantizerForm::kFloats && is_float(node.dtype())) {
      if (const Value sign = raise_sign(b, node)) return sign;
      if (const Value truncated = raise_truncation(b, node)) return truncated;
    }
    if (node.is(kMul)) return raise_fake_quantization(b, node);
    return ir::is_quantize_or_dequantize(node.op()) ? retype_zero_point(b, node) : raise_integer_matmul(b, node);
  }

  // (float(x >= 0) * 2 - 1) * scale -> fake_quantize(x). A clamp around 0 changes no sign, and is dropped.
  Value raise_sign(Rewriter& b, Value node) {
    const ir::FakeQuantize sign{-1, 1, ir::Rounding::kSign};
    if (node.is(kMul) && node.input().op() == ir::Op(sign) && node.input().input(1).number() == 1) {
      const Value scale = compact(b, node.input(1));
      return evaluate(scale, 0) ? b.emit(sign, {node.input().input(0), scale, node.input().input(2)}) : Value();
    }
    const std::optional<WithNumber> shifted = match_with_number(node, kSub);
    const std::optional<WithNumber> doubled = shifted ? match_with_number(shifted->operand, kMul) : std::nullopt;
    if (!shifted || !doubled || shifted->number != 1 || doubled->number != 2 || !doubled->operand.is<ir::Cast>())
      return {};
    const Value test = doubled->operand.input();
    if (!test.is(kLessEqual) || test.input().number() != 0 || test.input(1).dtype() != node.dtype()) return {};
    Value x = test.input(1);
    const std::optional<Clamped> clamped = match_clamp(x);
    if (clamped && range_of(clamped->low).max < 0 && range_of(clamped->high).min >= 0) x = clamped->operand;
    const auto single = [&](int number) { return b.constant({node.dtype(), number}, Shape(node.rank(), 1)); };
    return b.emit(sign, {x, single(1), single(0)});
  }

  // (clamp(round(x / scale + zero), low, high) - zero) * scale -> dequantize(quantize(x)). The zero point may also be
  // added after the rounding, or be absent.
  Value raise_fake_quantization(Rewriter& b, Value node) {
    const Value scale = node.input(1);
    const Value zero = node.input().is(kSub) ? node.input().input(1) : Value();
    const std::optional<Clamped> clamped = match_clamp(zero ? node.input().input() : node.input());
    if (!clamped || !is_float(node.dtype())) return {};
    const auto without_zero = [&](Value sum) { return sum.is(kAdd) && sum.input(1) == zero ? sum.input() : sum; };
    const Value rounded = without_zero(clamped->operand);
    const std::optional<ir::Rounding> rounding = rounding_of(rounded);
    if (!rounding) return {};
    const bool adds_zero_first = rounded == clamped->operand;
    const Value quotient = adds_zero_first ? without_zero(rounded.input()) : rounded.input();
    if (!quotient.is(kDiv) || quotient.input(1) != scale || (zero && quotient == clamped->operand.input())) return {};

    const ValueRange low = range_of(clamped->low);
    const ValueRange high = range_of(clamped->high);
    const ValueRange range{low.min, high.max,
                           low.is_integral && high.is_integral && low.min == low.max && high.min == high.max};
    if (!range.is_integral || range.min > range.max || !std::isfinite(range.max - range.min)) return {};
    if (form_ == QuantizerForm::kFloats &&
        (adds_zero_first || (rounding != ir::Rounding::kTrunc && range_of(zero).is_integral))) {
      const Value zero_point = zero ? compact(b, zero) : b.constant({node.dtype(), 0}, Shape(node.rank(), 1));
      return b.emit(ir::FakeQuantize{range.min, range.max, *rounding},
                    {quotient.input(), compact(b, scale), zero_point});
    }
    const DType dtype = range.min < 0 ? DType::kI8 : DType::kU8;
    if (!range.fits(dtype) || rounding != ir::Rounding::kNearest) return {};
    const Value zero_point =
        zero ? integer_zero_point(b, compact(b, zero), dtype) : b.constant({dtype, 0}, Shape(node.rank(), 1));
    if (!zero_point) return {};
    const int min = static_cast<int>(range.min);
    const int max = static_cast<int>(range.max);
    const Value integers = b.emit(ir::Quantize{min, max, dtype, /*by_reciprocal=*/false, adds_zero_first},
                                  {quotient.input(), compact(b, scale), zero_point});
    const Value restored = b.emit(ir::Dequantize{min, max, node.dtype()}, {integers, compact(b, scale), zero_point});
    has_masks_ = true;
    // An infinite scale also gives NaN, because every quotient is 0 and is then multiplied by the scale.
    const ir::Array gives_nan =
        is_nan(ir::Array(b, clamped->operand)) | (abs(ir::Array(b, compact(b, scale))) == ir::kInfinity);
    return with_nans(gives_nan, {b, restored});
  }

  Value retype_zero_point(Rewriter& b, Value node) {
    const DType dtype = node.is<ir::Quantize>() ? node.dtype() : node.input().dtype();
    const Value zero =
        is_byte(dtype) && node.input(2).dtype() != dtype ? integer_zero_point(b, node.input(2), dtype) : Value();
    return zero ? b.emit(node.op(), {node.input(0), node.input(1), zero}) : Value();
  }

  // float(matmul(int32(a), int32(b))) -> matmul(float(a), float(b)), where a and b are bytes.
  static Value raise_integer_matmul(Rewriter& b, Value node) {
    if (!node.is<ir::Cast>() || compute_type(node.dtype()) != DType::kF32) return {};
    const Value matmul = without_shift(b, node.input());
    if (!matmul.is<ir::MatMul>() || matmul.dtype() != DType::kI32) return {};
    std::vector<Value> operands;
    for (const Value operand : matmul.inputs()) {
      if (!operand.is<ir::Cast>() || !is_byte(operand.input().dtype())) return {};
      operands.push_back(as_dequantized(b, b.cast(operand.input(), DType::kF32)));
    }
    b.set_origin_like(matmul);
    return b.cast(b.matmul(operands[0], operands[1]), node.dtype());
  }

  static Value compact(Rewriter& b, Value parameter) {
    const auto* constant = parameter.as<ir::Constant>();
    return constant != nullptr ? b.constant(constant->value, Shape(parameter.rank(), 1)) : unbroadcast(parameter);
  }

  Value integer_zero_point(Rewriter& b, Value zero, DType dtype) {
    const ValueRange range = range_of(zero);
    if (!range.fits(dtype)) return {};
    return range.min == range.max ? b.constant({dtype, range.min}, Shape(zero.rank(), 1)) : b.cast(zero, dtype);
  }

  ValueRange range_of(Value value) {
    value = unbroadcast(value);
    if (const std::optional<double> number = value.number()) return {*number, *number, std::trunc(*number) == *number};
    if (const std::optional<Tensor> known = evaluate(value, 0); known && known->count() > 0) {
      ValueRange range{known->at(0).to_double(), known->at(0).to_double(), true};
      for (int64_t i = 0; i < known->count(); ++i) {
        const double element = known->at(i).to_double();
        range = {std::min(range.min, element), std::max(range.max, element),
                 range.is_integral && std::trunc(element) == element};
      }
      return range;
    }
    return inferred_range(value);
  }

  /// Infers bounds from the operations that compute a dynamic zero point, which round and clamp it in some order.
  ValueRange inferred_range(Value value) {
    if (ir::is_view(value.op())) return range_of(value.input());
    if (value.is<ir::Cast>()) {
      const ValueRange range = range_of(value.input());
      const bool is_kept = range.fits(value.dtype() == DType::kU8 ? DType::kU8 : DType::kI8) ||
                           (range.fits(DType::kU8) && size_of(value.dtype()) > 1);
      return is_kept && value.dtype() != DType::kBool ? range : ValueRange{.is_integral = !is_float(value.dtype())};
    }
    if (value.is(UnaryKind::kRound)) {
      const ValueRange range = range_of(value.input());
      return {std::nearbyint(range.min), std::nearbyint(range.max), true};
    }
    if (const std::optional<Clamped> clamped = match_clamp(value)) {
      const ValueRange low = range_of(clamped->low);
      const ValueRange high = range_of(clamped->high);
      if (low.max > high.min) return {};
      return {low.min, high.max, low.is_integral && high.is_integral && range_of(clamped->operand).is_integral};
    }
    const bool is_sum = (value.is(kAdd) || value.is(kSub)) && value.input().is<ir::Constant>();
    return {.is_integral = !is_float(value.dtype()) ||
                           (is_sum && range_of(value.input(0)).is_integral && range_of(value.input(1)).is_integral)};
  }

  /// Evaluates a value at compile time, if it is a few cheap operations away from weights and constants.
  std::optional<Tensor> evaluate(Value value, int depth) {
    constexpr int kMaxEvaluationDepth = 10;
    if (depth > kMaxEvaluationDepth || value.is<ir::Input>() || ir::is_control(value.op()) || value.is<ir::Reduce>() ||
        !ir::is_static(ir::sizes_in(value)) || is_heavy(value)) {
      return std::nullopt;
    }
    if (const auto* weight = value.as<ir::Weight>()) return weights_.at(*read_.insert(weight->name).first);
    const std::set<std::string> before = read_;
    std::vector<Tensor> operands;
    for (const Value input : value.inputs()) {
      const std::optional<Tensor> operand = evaluate(input, depth + 1);
      if (!operand) {
        read_ = before;
        return std::nullopt;
      }
      operands.push_back(*operand);
    }
    return reference::evaluate_node(value, operands);
  }

  const ir::Weights& weights_;
  QuantizerForm form_;
  /// The weights that the current rule has read.
  std::set<std::string> read_;
  std::set<std::string> frozen_;
  bool has_fired_ = false;
  bool has_masks_ = false;
};

}  // namespace

RaisedQuantizers raise_quantizers(const ir::Graph& graph, const ir::Weights& weights, QuantizerForm form) {
  const auto may_quantize = [](Value node) { return node.is(UnaryKind::kRound) || is_byte(node.dtype()); };
  if (form == QuantizerForm::kIntegers && std::ranges::none_of(graph.nodes, may_quantize)) return {graph, {}};
  return QuantizerRaiser(weights, form).run(graph);
}

}  // namespace lowbeam::passes
