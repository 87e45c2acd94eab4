// Tensors whose elements are a function of their positions.
#include <cmath>
#include <numbers>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/ranges.h"
#include "aten/ops/rounded_size.h"

namespace lowbeam::aten {
namespace {

Array number(Builder& b, const Item& item, DType dtype) { return Array(b, read<Operand>(b, item).value).cast(dtype); }

Array arange(Builder& b, const Item& start, const Item& end, const Item& step, MaybeDType requested) {
  const DType given = result_type({read<Operand>(b, start), read<Operand>(b, end), read<Operand>(b, step)});
  const DType dtype = requested.value_or(promote(given, DType::kI64));
  const auto real = [&](const Item& item) {  // for int64 only, PyTorch truncates the bounds first
    return dtype == DType::kI64 ? trunc(number(b, item, DType::kF64)) : number(b, item, DType::kF64);
  };
  const auto integer = [&](const Item& item) { return read<Expr>(b, item); };
  const Expr length = is_float(given) ? rounded_size((real(end) - real(start)) / real(step), UnaryKind::kCeil)
                                      : sym::ceil_div(integer(end) - integer(start), integer(step));
  const DType exact = is_float(given) && is_float(dtype) ? DType::kF64 : DType::kI64;
  return (ir::arange(b, length).cast(exact) * number(b, step, exact) + number(b, start, exact)).cast(dtype);
}

/// Each half is counted from its own end, so that both ends are exact.
Array linspace(Builder& b, const Item& start, const Item& end, Expr count, DType dtype) {
  const Array first = number(b, start, dtype).cast(DType::kF64);
  const Array last = number(b, end, dtype).cast(DType::kF64);
  const Array step = (last - first) / sym::max(count - 1, 1);
  const Array i = ir::arange(b, count).cast(DType::kF64);
  return where(i < sym::max(sym::floor_div(count, 2), 1), first + step * i, last - step * ((count - 1) - i));
}

/// A sum of cosines with these weights.
Array window(Builder& b, Expr length, bool is_periodic, const std::vector<double>& weights, MaybeDType dtype) {
  const Array phase =
      ir::arange(b, length).cast(DType::kF64) * (2 * std::numbers::pi) / sym::max(length - (is_periodic ? 0 : 1), 1);
  Array total = phase.filled(0);
  for (size_t k = 0; k < weights.size(); ++k) total = total + weights[k] * cos(phase * k);
  return where(phase.filled(length) == 1, 1, total).cast(dtype.value_or(DType::kF32));
}

void define_windows(Operators& ops) {
  const auto cosines = [&](std::string_view name, const std::vector<double>& weights) {
    ops.define(fmt::format("{}_window(window_length, dtype=None)", name),
               [=](Builder& b, Expr length, MaybeDType dtype) { return window(b, length, true, weights, dtype); });
    ops.define(fmt::format("{}_window.periodic(window_length, periodic, dtype=None)", name),
               [=](Builder& b, Expr length, bool periodic, MaybeDType dtype) {
                 return window(b, length, periodic, weights, dtype);
               });
  };
  cosines("hann", {0.5, -0.5});
  cosines("hamming", {0.54, -0.46});
  cosines("blackman", {0.42, -0.5, 0.08});
  ops.define("hamming_window.periodic_alpha_beta(window_length, periodic, alpha, beta, dtype=None)",
             [](Builder& b, Expr length, bool periodic, double alpha, double beta, MaybeDType dtype) {
               return window(b, length, periodic, {alpha, -beta}, dtype);
             });
}

void define_spaces(Operators& ops) {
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
  const auto overloads = [](std::string_view name) {
    return fmt::format("{0} | {0}.Tensor_Tensor | {0}.Tensor_Scalar | {0}.Scalar_Tensor", name);
  };
  ops.define(overloads("linspace") + " (start, end, steps, dtype=None)",
             [](Builder& b, const Item& start, const Item& end, Expr count, MaybeDType requested) {
               const DType dtype = requested.value_or(DType::kF32);
               return linspace(b, start, end, count, is_float(dtype) ? DType::kF64 : dtype).cast(dtype);
             });
  ops.define(overloads("logspace") + " (start, end, steps, base=10, dtype=None)",
             [](Builder& b, const Item& start, const Item& end, Expr count, double base, MaybeDType requested) {
               const DType dtype = requested.value_or(DType::kF32);
               return pow(base, linspace(b, start, end, count, is_float(dtype) ? DType::kF64 : dtype)).cast(dtype);
             });
}

}  // namespace

Arrays triangle(Builder& b, Expr rows, Expr columns, Expr offset, bool is_lower, Expr count) {
  const Array above = ir::arange(b, columns) - ir::arange(b, rows).unsqueeze(1);
  const Array flat = (is_lower ? above <= offset : above >= offset).flatten().argsort(0, true, count);
  return {flat / sym::max(columns, 1), flat % sym::max(columns, 1)};
}

void define_ranges(Operators& ops) {
  define_spaces(ops);
  define_windows(ops);
  const auto eye = [](Builder& b, Expr rows, Expr columns, MaybeDType dtype) {
    return (ir::arange(b, rows).unsqueeze(1) == ir::arange(b, columns)).cast(dtype.value_or(DType::kF32));
  };
  ops.define("eye.m(n, m, dtype=None)", eye);
  ops.define("eye(n, dtype=None)", [=](Builder& b, Expr side, MaybeDType dtype) { return eye(b, side, side, dtype); });
  for (const bool is_lower : {true, false}) {  // 4 is how a schema spells the dtype int64
    ops.define(fmt::format("tri{}_indices(row, col, offset=0, dtype=4)", is_lower ? 'l' : 'u'),
               [=](Site& site, Expr rows, Expr columns, Expr offset, Ignored) {
                 const ir::Type type = site.result_types().at(0);
                 return stack(triangle(site.builder(), rows, columns, offset, is_lower,
                                       sym::floor_div(sym::product(type.shape), 2)),
                              0)
                     .cast(type.dtype);
               });
  }
  ops.define("fft_fftfreq(n, d=1, dtype=None)", [](Builder& b, Expr count, double spacing, MaybeDType dtype) {
    const Array k = ir::arange(b, count).cast(DType::kF64);
    return (where(2 * k < count, k, k - count) / count / spacing).cast(dtype.value_or(DType::kF32));
  });
  ops.define("fft_rfftfreq(n, d=1, dtype=None)", [](Builder& b, Expr count, double spacing, MaybeDType dtype) {
    return (ir::arange(b, sym::floor_div(count, 2) + 1).cast(DType::kF64) / count / spacing)
        .cast(dtype.value_or(DType::kF32));
  });
}

}  // namespace lowbeam::aten
