#include <cmath>

#include "aten/ops/families.h"
#include "aten/promotion.h"
#include "aten/shapes.h"

namespace lowbeam::aten {
namespace {

using MaybeDType = std::optional<DType>;

Value full(Builder& b, const Shape& shape, Operand value, DType dtype) {
  return b.broadcast(b.cast(value.value, dtype), shape);
}

/// An int, or a constant float that is whole.
std::optional<Expr> whole_number(Builder& b, const Item& item) {
  if (item.as<Real>() == nullptr) return read<Expr>(b, item);
  const double real = item.as<Real>()->value.number().value_or(std::nan(""));
  return std::trunc(real) == real && std::abs(real) < 0x1p53 ? std::optional<Expr>(static_cast<int64_t>(real))
                                                             : std::nullopt;
}

Expr range_length(Builder& b, const Item& start, const Item& end, const Item& step) {
  const std::optional<Expr> first = whole_number(b, start);
  const std::optional<Expr> last = whole_number(b, end);
  const std::optional<Expr> stride = whole_number(b, step);
  if (first && last && stride) return sym::ceil_div(*last - *first, *stride);
  for (const Item* bound : {&start, &end, &step}) {
    if (!read<Operand>(b, *bound).value.number()) {
      fail("a range with fractions cannot depend on the sizes of the inputs");
    }
  }
  const double length = std::ceil((read<double>(b, end) - read<double>(b, start)) / read<double>(b, step));
  if (std::isnan(length) || length < 0 || length > 0x1p62) fail("the range would have {} elements", length);
  return static_cast<int64_t>(length);
}

Value arange(Builder& b, const Item& start, const Item& end, const Item& step, MaybeDType requested) {
  const std::vector<Operand> bounds = {read<Operand>(b, start), read<Operand>(b, end), read<Operand>(b, step)};
  const DType dtype = requested.value_or(promote(result_type(bounds), DType::kI64));
  const bool has_fractions = is_float(result_type(bounds));
  if (has_fractions && !is_float(dtype)) fail("an integer range needs integer bounds");
  const DType exact = has_fractions ? DType::kF64 : DType::kI64;
  const Value offsets = combine(b, BinaryKind::kMul, b.iota({range_length(b, start, end, step)}), bounds[2], exact);
  return b.cast(combine(b, BinaryKind::kAdd, offsets, bounds[0], exact), dtype);
}

}  // namespace

void define_creation(Operators& ops) {
  ops.define("full(size, fill_value, dtype=None)", [](Builder& b, const Shape& shape, Operand value, MaybeDType dtype) {
    return full(b, shape, value, dtype.value_or(result_type({value})));
  });
  ops.define("full_like(self, fill_value, dtype=None)", [](Builder& b, Value x, Operand value, MaybeDType dtype) {
    return full(b, x.shape(), value, dtype.value_or(x.dtype()));
  });
  ops.define("new_full(self, size, fill_value, dtype=None)",
             [](Builder& b, Value x, const Shape& shape, Operand value, MaybeDType dtype) {
               return full(b, shape, value, dtype.value_or(x.dtype()));
             });
  ops.define("scalar_tensor(s, dtype=None)", [](Builder& b, Operand value, MaybeDType dtype) {
    return full(b, {}, value, dtype.value_or(DType::kF32));
  });
  ops.define("fill.Scalar | fill.Tensor (self, value)",
             [](Builder& b, Value x, Operand value) { return full(b, x.shape(), value, x.dtype()); });
  ops.define("zero(self)", [](Builder& b, Value x) { return b.constant_like(x, 0); });

  for (const std::string_view name : {"zeros", "ones"}) {
    const int value = name == "ones" ? 1 : 0;
    ops.define(fmt::format("{}(size, dtype=None)", name), [=](Builder& b, const Shape& shape, MaybeDType dtype) {
      return b.constant({dtype.value_or(DType::kF32), value}, shape);
    });
    ops.define(fmt::format("{}_like(self, dtype=None)", name), [=](Builder& b, Value x, MaybeDType dtype) {
      return b.constant({dtype.value_or(x.dtype()), value}, x.shape());
    });
    ops.define(fmt::format("new_{}(self, size, dtype=None)", name),
               [=](Builder& b, Value x, const Shape& shape, MaybeDType dtype) {
                 return b.constant({dtype.value_or(x.dtype()), value}, shape);
               });
  }

  ops.define("arange(end, dtype=None)",
             [](Builder& b, const Item& end, MaybeDType dtype) { return arange(b, Expr(0), end, Expr(1), dtype); });
  ops.define("arange.start(start, end, dtype=None)",
             [](Builder& b, const Item& start, const Item& end, MaybeDType dtype) {
               return arange(b, start, end, Expr(1), dtype);
             });
  ops.define("arange.start_step(start, end, step=1, dtype=None)",
             [](Builder& b, const Item& start, const Item& end, const Item& step, MaybeDType dtype) {
               return arange(b, start, end, step, dtype);
             });
}

}  // namespace lowbeam::aten
