#include "aten/ops/families.h"
#include "aten/promotion.h"

namespace lowbeam::aten {

void define_unary(Operators& ops) {
  using enum UnaryKind;
  const auto schema = [](UnaryKind kind) {
    static const std::map<UnaryKind, std::string_view> aliases = {
        {kNeg, "negative"},    {kAbs, "absolute"},        {kTrunc, "fix"},          {kSigmoid, "special_expit"},
        {kErf, "special_erf"}, {kExpm1, "special_expm1"}, {kLog1p, "special_log1p"}};
    return aliases.contains(kind) ? fmt::format("{} | {} (self)", name_of(kind), aliases.at(kind))
                                  : fmt::format("{}(self)", name_of(kind));
  };

  for (const UnaryKind kind : {kSqrt, kRsqrt, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kTan, kTanh, kErf, kSigmoid}) {
    ops.define(schema(kind), [=](Builder& b, Value x) { return b.unary(kind, b.cast(x, float_type(x.dtype()))); });
  }
  for (const UnaryKind kind : {kFloor, kCeil, kRound, kTrunc}) {
    ops.define(schema(kind), [=](Builder& b, Value x) { return is_float(x.dtype()) ? b.unary(kind, x) : x; });
  }
  for (const UnaryKind kind : {kNeg, kAbs}) {
    ops.define(schema(kind), [=](Builder& b, Value x) { return b.unary(kind, x); });
  }

  ops.define("reciprocal(self)",
             [](Builder& b, Value x) { return combine(b, BinaryKind::kDiv, Operand::number(b, 1), x); });
  ops.define("square(self)", [](Builder& b, Value x) {
    x = b.cast(x, x.dtype() == DType::kBool ? DType::kI64 : x.dtype());
    return b.mul(x, x);
  });
}

}  // namespace lowbeam::aten
