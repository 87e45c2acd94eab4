#include "writers/mlir/tosa/integers.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <utility>

#include "ir/loops.h"
#include "ir/quantization.h"
#include "passes/match.h"

namespace lowbeam::mlir::tosa {
namespace {

using ir::Value;
using Numbers = std::vector<double>;
using enum BinaryKind;

/// Sums use this much of int32, which leaves `rescale` the room that it requires.
constexpr double kRoom = 0x1p28;

double at(const Numbers& numbers, size_t i) { return numbers[numbers.size() == 1 ? 0 : i]; }

Numbers combined(const Numbers& a, const Numbers& b, auto combine) {
  Numbers result(std::max(a.size(), b.size()));
  for (size_t i = 0; i < result.size(); ++i) result[i] = combine(at(a, i), at(b, i));
  return result;
}

bool are_scales(const Numbers& numbers) {
  return std::ranges::all_of(numbers, [](double scale) { return scale > 0 && std::isfinite(scale); });
}

double largest(const Numbers& numbers) {
  return std::abs(std::ranges::max(numbers, {}, [](double x) { return std::abs(x); }));
}

bool is_product(Value node) { return node.is<ir::Convolution>() || node.is<ir::MatMul>(); }

/// How far the integers of a `Dequantize` may be from its zero point.
double farthest(Value dequantize, int zero) {
  const ir::Dequantize& op = *dequantize.as<ir::Dequantize>();
  return std::max({std::abs(op.min - zero), std::abs(op.max - zero), 1});
}

/// Whether a parameter varies along no other axis.
bool varies_only_along(Value parameter, int axis) { return sym::product(parameter.shape()) == parameter.size(axis); }

/// A factor as `rescale` takes it: multiplier / 2^shift.
std::pair<double, double> multiplier_and_shift(double factor) {
  constexpr int kMaxShift = 62;
  int exponent = 0;
  std::frexp(factor, &exponent);
  const int shift = std::clamp(31 - exponent, 2, kMaxShift);
  return {std::min(std::round(std::ldexp(factor, shift)), 0x1p31 - 1), shift};
}

}  // namespace

Integers::Integers(const writers::Program& program, const ir::PerValue<ir::Axes>& orders, Function& f, Fetch fetch)
    : program_(program),
      orders_(orders),
      f_(f),
      fetch_(std::move(fetch)),
      fixed_(program.graph()),
      emitted_(program.graph()) {
  const ir::Loops loops(program.graph());
  for (const Value node : program.graph().nodes) {
    const bool is_candidate =
        node.dtype() == DType::kF32 && !node.inputs().empty() && loops.home(node) == ir::Loops::kOutside;
    if (is_candidate) fixed_[node] = analyze(node);
  }
}

std::optional<Numbers> Integers::known(Value node) const {
  node = passes::unbroadcast(node);
  if (const std::optional<double> number = node.number()) return Numbers{*number};
  if (!node.is<ir::Weight>()) return std::nullopt;
  const Tensor& data = program_.weight(node);
  Numbers numbers(data.count());
  for (int64_t i = 0; i < data.count(); ++i) numbers[i] = data.at(i).to_double();
  return numbers;
}

std::optional<Integers::Fixed> Integers::analyze(Value node) const {
  if (node.is<ir::Dequantize>()) {
    const std::optional<Numbers> scale = ir::is_per_tensor(node) ? known(node.input(1)) : std::nullopt;
    const std::optional<Numbers> zero = known(node.input(2));
    if (!scale || !zero || !are_scales(*scale)) return std::nullopt;
    return Fixed{DType::kI8, static_cast<int>(zero->front()), *scale, 255 * scale->front()};
  }
  const std::optional<Fixed>& x = fixed_[node.input()];
  if (!x) return std::nullopt;
  const auto sum_of = [](double reach) { return Fixed{DType::kI32, 0, {reach / kRoom}, reach}; };
  if (is_product(node)) {
    const std::optional<Filters> filters = filters_of(node);
    if (!filters) return std::nullopt;
    const double step = x->scales.front();
    const auto scale_of = [&](double scale, double divisor) { return step * scale * divisor / filters->refinement; };
    return Fixed{DType::kI32, 0, combined(filters->scales, filters->divisors, scale_of),
                 filters->most * step * largest(filters->scales) + largest(filters->bias)};
  }
  if (const auto* pool = node.as<ir::Pool>())
    return pool->kind == ReduceKind::kMax && x->dtype == DType::kI8 ? x : std::nullopt;
  if (const auto* reduce = node.as<ir::Reduce>(); reduce != nullptr && reduce->kind == ReduceKind::kSum) {
    return sum_of(x->reach *
                  static_cast<double>(sym::product(ir::permuted(node.input().shape(), reduce->axes)).constant_term()));
  }
  if (!node.is<ir::Binary>()) return std::nullopt;
  if (const std::optional<Fixed>& y = fixed_[node.input(1)]; y && node.is(kAdd)) return sum_of(x->reach + y->reach);
  const Value other = passes::unbroadcast(node.input(1));
  const bool is_per_channel =
      other.is<ir::Constant>() || node.rank() == 0 || varies_only_along(other, orders_[node].back());
  const std::optional<Numbers> numbers = is_per_channel ? known(other) : std::nullopt;
  return numbers && orders_[node] == orders_[node.input()] ? analyze_with_constant(node, *x, *numbers) : std::nullopt;
}

std::optional<Integers::Fixed> Integers::analyze_with_constant(Value node, Fixed x, const Numbers& numbers) const {
  const double number = numbers.front();
  if (node.is(kAdd)) {
    const bool fits = largest(combined(numbers, x.scales, std::divides())) < kRoom;
    x.reach += largest(numbers);
    return x.dtype == DType::kI32 && std::isinf(x.low) && std::isinf(x.high) && fits ? std::optional(x) : std::nullopt;
  }
  if (numbers.size() > 1 || !std::isfinite(number)) return std::nullopt;
  if (node.is(kMul) && number > 0) {
    return Fixed{x.dtype,          x.zero,         combined(x.scales, numbers, std::multiplies()),
                 x.reach * number, x.low * number, x.high * number};
  }
  if (!node.is(kMax) && !node.is(kMin)) return std::nullopt;
  for (double* limit : {&x.low, &x.high}) *limit = node.is(kMax) ? std::max(*limit, number) : std::min(*limit, number);
  x.reach = std::max(x.reach, node.is(kMax) ? number : -number);
  return x;
}

std::optional<Integers::Filters> Integers::filters_of(Value node) const {
  const Value x = node.input(0);
  const Value weight = node.input(1);
  if (!x.is<ir::Dequantize>() || !weight.is<ir::Dequantize>()) return std::nullopt;
  const std::optional<Numbers> scales = known(weight.input(1));
  const std::optional<Numbers> zeros = known(weight.input(2));
  const std::optional<Numbers> bias = node.inputs().size() > 2 ? known(node.input(2)) : Numbers{0};
  if (!scales || !zeros || !bias || !are_scales(*scales) || std::ranges::min(*zeros) != std::ranges::max(*zeros) ||
      !varies_only_along(weight.input(1), node.is<ir::MatMul>() ? -1 : 0)) {
    return std::nullopt;
  }
  // A filter whose weights are all but 0, as pruning or a batch norm leaves some, has too fine a scale for its bias.
  const double input_scale = fixed_[x].value().scales.front();
  const Numbers divisors = combined(*bias, *scales, [&](double shift, double scale) {
    return std::max(std::ceil(std::abs(shift) / (input_scale * scale) / kRoom), 1.0);
  });
  const double most = largest(divisors);
  if (!std::isfinite(most) || (most > 1 && !weight.input().is<ir::Weight>())) return std::nullopt;
  const ir::Expr depth =
      node.is<ir::MatMul>() ? x.size(-1) : sym::product(ir::trailing(weight.shape(), node.rank() - 1));
  Filters filters{*scales, static_cast<int>(zeros->front()), *bias, divisors};
  filters.most =
      static_cast<double>(depth.constant_term()) * farthest(x, fixed_[x].value().zero) * farthest(weight, filters.zero);
  if (farthest(x, fixed_[x].value().zero) < INT8_MAX || farthest(weight, filters.zero) < INT8_MAX) {
    const double room = kRoom / std::max(filters.most, largest(combined(*bias, *scales, std::divides())) / input_scale);
    filters.refinement = std::exp2(std::max(std::floor(std::log2(room)), 0.0));
  }
  return filters;
}

Ssa Integers::vector(const Numbers& numbers, DType dtype, size_t rank) {
  Extents shape(rank, 1);
  if (rank > 0) shape.back() = std::ssize(numbers);
  const Tensor data = Tensor::uninitialized(dtype, shape);
  for (int64_t i = 0; i < data.count(); ++i) {
    const Scalar element(dtype, is_float(dtype) ? numbers[i] : std::round(numbers[i]));
    std::memcpy(data.data<std::byte>() + i * size_of(dtype), element.data(), size_of(dtype));
  }
  return f_.constant("folded", data);
}

Ssa Integers::multiply(Value node) {
  const Filters filters = filters_of(node).value();
  const ZeroPoints zeros{fixed_[node.input()].value().zero, filters.zero};
  const Value weight = node.input(1).input();
  const Ssa x = fetch_(node.input().input(), orders_[node]);
  const auto refined = [&](const Ssa& sums) {
    return filters.refinement == 1 ? sums : f_.multiply(sums, f_.like(sums, filters.refinement));
  };
  if (node.is<ir::MatMul>()) return refined(f_.matmul(x, fetch_(weight, ir::all_axes(weight.rank())), zeros));

  Numbers bias = combined(filters.bias, fixed_[node].value().scales, std::divides());
  bias.resize(node.size(1).constant_term(), bias.front());
  const ir::Axes order = Function::filter_order(node);
  if (filters.refinement > 1) {
    const Ssa sums = f_.convolve(node, x, fetch_(weight, order), vector(Numbers(bias.size()), DType::kI32, 1), zeros);
    return f_.elementwise("add", {refined(sums), vector(bias, DType::kI32, node.rank())});
  }
  if (largest(filters.divisors) == 1)
    return f_.convolve(node, x, fetch_(weight, order), vector(bias, DType::kI32, 1), zeros);
  const Tensor coarser = program_.weight(weight).copy();
  const int64_t depth = coarser.count() / std::ssize(bias);
  for (int64_t i = 0; i < coarser.count(); ++i) {
    int8_t& element = coarser.data<int8_t>()[i];
    element =
        static_cast<int8_t>(std::lround((element - filters.zero) / at(filters.divisors, i / depth)) + filters.zero);
  }
  return f_.convolve(node, x, f_.constant(program_.weight_name(weight), coarser.permuted(order)),
                     vector(bias, DType::kI32, 1), zeros);
}

Ssa Integers::integers(Value node) {
  if (emitted_[node].name.empty()) {
    const ir::Origin outer = std::exchange(f_.origin, node.origin());
    emitted_[node] = emit(node);
    f_.origin = outer;
  }
  return emitted_[node];
}

Ssa Integers::emit(Value node) {
  const Fixed& own = fixed_[node].value();
  const ir::Axes& order = orders_[node];
  const Value x = node.input();
  if (node.is<ir::Dequantize>()) return fetch_(x, order);
  if (is_product(node)) return multiply(node);
  if (node.is<ir::Pool>()) return f_.pool(node, reordered(f_, integers(x), orders_[x], order));
  if (const auto* reduce = node.as<ir::Reduce>())
    return f_.reduce(reduce->kind, rescaled(x, own, order), places_of(reduce->axes, order));
  if (!node.is(kAdd)) return integers(x);
  if (fixed_[node.input(1)])
    return f_.elementwise("add", {rescaled(x, own, order), rescaled(node.input(1), own, order)});
  const Numbers bias = combined(known(node.input(1)).value(), own.scales, std::divides());
  return f_.elementwise("add", {integers(x), vector(bias, DType::kI32, order.size())});
}

Ssa Integers::rescaled(Value node, const Fixed& to, const ir::Axes& order) {
  const Fixed& from = fixed_[node].value();
  const double scale = to.scales.front();
  Ssa x = integers(node);
  if (from.dtype != to.dtype || from.zero != to.zero || from.scales != to.scales) {
    Numbers multipliers;
    Numbers shifts;
    for (const double own : from.scales) {
      std::tie(multipliers.emplace_back(), shifts.emplace_back()) = multiplier_and_shift(own / scale);
    }
    const Ssas operands = {x, vector(multipliers, DType::kI32, 1), vector(shifts, DType::kI8, 1),
                           f_.scalar({from.dtype, from.zero}, 1), f_.scalar({to.dtype, to.zero}, 1)};
    x = f_.op("rescale", operands, {to.dtype, x.shape()},
              fmt::format("scale32 = true, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, per_channel = {}, "
                          "input_unsigned = false, output_unsigned = false",
                          multipliers.size() > 1));
  }
  const auto limit = [&](double number) {
    const double most = to.dtype == DType::kI8 ? INT8_MAX : INT32_MAX;
    return std::llround(
        std::clamp(std::nearbyint(std::clamp(number, to.low, to.high) / scale) + to.zero, -most - 1, most));
  };
  return reordered(f_, f_.clamp(x, limit(from.low), limit(from.high)), orders_[node], order);
}

std::optional<Ssa> Integers::compute(Value node) {
  if (is_product(node)) {
    if (!fixed_[node]) return std::nullopt;
    return f_.multiply(f_.cast(integers(node), DType::kF32),
                       vector(fixed_[node].value().scales, DType::kF32, node.rank()));
  }
  const auto* quantize = node.as<ir::Quantize>();
  if (quantize == nullptr || !fixed_[node.input()] || !ir::is_per_tensor(node)) return std::nullopt;
  const std::optional<Numbers> scale = known(node.input(1));
  const std::optional<Numbers> zero = known(node.input(2));
  if (!scale || !zero || !are_scales(*scale)) return std::nullopt;
  const auto real = [&](int integer) { return (integer - zero->front()) * scale->front(); };
  const Fixed bytes{DType::kI8, static_cast<int>(zero->front()), *scale, 0, real(quantize->min), real(quantize->max)};
  return rescaled(node.input(), bytes, orders_[node]);
}

}  // namespace lowbeam::mlir::tosa
