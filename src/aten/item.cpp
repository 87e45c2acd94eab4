#include "aten/item.h"

#include "base/error.h"

namespace lowbeam::aten {
namespace {

[[noreturn]] void refuse(const Item& item, std::string_view expected) {
  constexpr std::array kKinds = {"None",    "a tensor", "an int",  "a bool",          "a float", "a string",
                                 "a dtype", "a list",   "complex", "a complex dtype", "a graph"};
  fail("must be {}, not {}", expected, kKinds[item.index()]);
}

template <class T>
const T& expect(const Item& item, std::string_view expected) {
  if (item.as<T>() == nullptr) refuse(item, expected);
  return *item.as<T>();
}

}  // namespace

Item map_tensors(const Item& item, const std::function<Value(Value)>& replace) {
  if (const auto* tensor = item.as<Value>()) return replace(*tensor);
  if (const auto* z = item.as<Complex>(); z != nullptr && !z->is_number) {
    return Complex{z->re.sibling(replace(z->re)), z->im.sibling(replace(z->im))};
  }
  if (item.as<List>() == nullptr) return item;
  List replaced;
  for (const Item& element : *item.as<List>()) replaced.push_back(map_tensors(element, replace));
  return replaced;
}

Operand Operand::number(Builder& b, double number) { return read<Operand>(b, Real{b.constant({DType::kF64, number})}); }

void read(Builder& /*b*/, const Item& item, Value& tensor) { tensor = expect<Value>(item, "a tensor"); }

void read(Builder& b, const Item& item, Array& tensor) { tensor = {b, read<Value>(b, item)}; }

void read(Builder& b, const Item& item, Complex& complex) {
  if (item.as<Complex>() != nullptr) {
    complex = *item.as<Complex>();
    return;
  }
  const auto [real, is_number] = read<Operand>(b, item);
  complex = {{b, real}, {b, b.constant_like(real, 0)}, is_number};
}

void read(Builder& /*b*/, const Item& item, Subgraph& graph) { graph = expect<Subgraph>(item, "a graph"); }

void read(Builder& b, const Item& item, Operand& operand) {
  operand.is_number = item.as<Value>() == nullptr;
  if (const auto* size = item.as<Expr>()) {
    operand.value = b.size_value(*size);
  } else if (const auto* condition = item.as<Condition>()) {
    operand.value = b.cast(b.size_value(condition->holds), DType::kBool);
  } else if (const auto* real = item.as<Real>()) {
    operand.value = real->value;
  } else {
    operand.value = expect<Value>(item, "a tensor or a number");
  }
}

void read(Builder& /*b*/, const Item& item, Expr& size) {
  size = item.as<Condition>() != nullptr ? item.as<Condition>()->holds : expect<Expr>(item, "an int");
}

void read(Builder& b, const Item& item, Condition& condition) {
  condition =
      item.as<Condition>() != nullptr ? *item.as<Condition>() : Condition{1 - sym::equal(read<Expr>(b, item), 0)};
}

void read(Builder& b, const Item& item, int64_t& integer) {
  const Expr size = read<Expr>(b, item);
  if (!size.is_constant()) fail("must be a constant, not {}", size.str());
  integer = size.constant_term();
}

void read(Builder& b, const Item& item, double& real) {
  if (item.as<Value>() != nullptr) refuse(item, "a number");
  const std::optional<double> number = read<Operand>(b, item).value.number();
  if (!number) fail("must be a constant, but depends on the inputs");
  real = *number;
}

void read(Builder& b, const Item& item, bool& flag) { flag = read<int64_t>(b, item) != 0; }

void read(Builder& /*b*/, const Item& item, std::string& text) { text = expect<std::string>(item, "a string"); }

void read(Builder& /*b*/, const Item& item, DType& dtype) { dtype = expect<DType>(item, "a dtype"); }

}  // namespace lowbeam::aten
