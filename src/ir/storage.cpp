#include "ir/storage.h"

#include <algorithm>

#include "ir/array.h"

namespace lowbeam::ir {
namespace {

using enum BinaryKind;

bool takes_storage_types(const Op& op, const std::vector<Value>& inputs) {
  if (const auto* scatter = std::get_if<Scatter>(&op)) return !scatter->combines;
  if (std::holds_alternative<MatMul>(op)) return !is_storage_type(inputs.front().dtype());
  const auto moves_or_casts = []<class T>(const T& /*op*/) { return OneOf<T, Cast, Bitcast, Concat, Gather>; };
  return is_view(op) || is_control(op) || is_quantize_or_dequantize(op) || std::visit(moves_or_casts, op);
}

bool compares_magnitudes(const Op& op) {
  return std::visit(
      []<class T>(const T& held) {
        if constexpr (OneOf<T, Binary>) {
          return held.kind == kMin || held.kind == kMax || held.kind == kLess || held.kind == kLessEqual;
        } else if constexpr (OneOf<T, Reduce, Scan, Scatter, Pool>) {
          return held.kind >= ReduceKind::kMin;
        } else {
          return OneOf<T, ArgSort, SearchSorted>;
        }
      },
      op);
}

/// Maps the bits of a uint64 to the int64 that has the same rank among its kind, and back.
Array with_top_bit_flipped(Array bits) {
  return bits ^ bits.sibling(bits.builder().constant({DType::kI64, std::numeric_limits<int64_t>::min()}));
}

/// Half of the dividend fits an int64. Twice its quotient is the right one, or 1 less.
Array unsigned_quotient(Array dividend, Array divisor) {
  const Array signed_half = (dividend - (dividend & 1)) / 2;
  const Array half = where(dividend < 0, with_top_bit_flipped(signed_half), signed_half);
  const Array estimate = where(divisor < 0, 0, half / divisor * 2);
  const Array is_short = with_top_bit_flipped(dividend - estimate * divisor) >= with_top_bit_flipped(divisor);
  return estimate + is_short.cast(DType::kI64);
}

}  // namespace

Value compute_on_storage_type(Builder& b, const Op& op, const std::vector<Value>& inputs) {
  const auto first = std::ranges::find_if(inputs, is_storage_type, &Value::dtype);
  if (first == inputs.end() || takes_storage_types(op, inputs)) return {};
  const DType stored = first->dtype();
  const DType wide = compute_type(stored);
  if (is_unsigned(stored) && op == Op(Unary{UnaryKind::kAbs})) return *first;

  const bool flips = stored == DType::kU64 && compares_magnitudes(op);
  Arrays operands = arrays_of(b, inputs);
  for (Array& operand : operands) {
    if (operand.dtype() == stored) operand = flips ? with_top_bit_flipped(operand.cast(wide)) : operand.cast(wide);
  }
  Array result(b, b.emit(std::holds_alternative<MatMul>(op) ? MatMul{wide} : op, values_of(operands)));
  if (result.dtype() != wide || std::holds_alternative<ArgSort>(op) || std::holds_alternative<SearchSorted>(op))
    return result;
  if (stored == DType::kU64 && (op == Op(Binary{kDiv}) || op == Op(Binary{kRem}))) {
    const Array quotient = unsigned_quotient(operands[0], operands[1]);
    result = op == Op(Binary{kDiv}) ? quotient : operands[0] - quotient * operands[1];
  }
  if (const auto* matmul = std::get_if<MatMul>(&op)) return result.cast(matmul->dtype);
  return (flips ? with_top_bit_flipped(result) : result).cast(stored);
}

}  // namespace lowbeam::ir
