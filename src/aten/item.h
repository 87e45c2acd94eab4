// The values that ATen operators take and give, and how they become the parameters of an import rule.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/builder.h"

namespace lowbeam::aten {

using ir::Axes;
using ir::Builder;
using ir::Shape;
using ir::Value;
using sym::Expr;

/// A Python bool, which may depend on sizes.
struct Condition {
  Expr holds;
};

/// A Python float, as a float64 of rank 0: a constant, unless it was computed from sizes.
struct Real {
  Value value;
};

struct Item;
using List = std::vector<Item>;

/// None, a tensor, a Python number (an int is an `Expr`), a string, a dtype, or a list.
struct Item : std::variant<std::monostate, Value, Expr, Condition, Real, std::string, DType, List> {
  using variant::variant;
  Item(const std::vector<Value>& tensors) : variant(List(tensors.begin(), tensors.end())) {}  // NOLINT(*-explicit-*)

  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
  bool is_none() const { return as<std::monostate>() != nullptr; }
};

/// A parameter that takes a tensor or a Python number. Numbers yield to tensors when dtypes are promoted.
struct Operand {
  Value value;
  bool is_number = false;

  Operand() = default;
  Operand(Value tensor) : value(tensor) {}  // NOLINT(*-explicit-*)
  static Operand number(Builder& b, double number);
};

/// A parameter that cannot change the result of inference, such as `sparse_grad`. Rules say so by taking this type.
struct Ignored {};

// Each of these throws if the item is of another kind.
void read(Builder& b, const Item& item, Value& tensor);
void read(Builder& b, const Item& item, Operand& operand);
void read(Builder& b, const Item& item, Expr& size);
void read(Builder& b, const Item& item, Condition& condition);
void read(Builder& b, const Item& item, int64_t& integer);
void read(Builder& b, const Item& item, double& real);
void read(Builder& b, const Item& item, bool& flag);
void read(Builder& b, const Item& item, std::string& text);
void read(Builder& b, const Item& item, DType& dtype);
inline void read(Builder& /*b*/, const Item& item, Item& same) { same = item; }
inline void read(Builder& /*b*/, const Item& /*item*/, Ignored& /*ignored*/) {}

template <class T>
void read(Builder& b, const Item& item, std::optional<T>& maybe) {
  if (!item.is_none()) read(b, item, maybe.emplace());
}

/// As in PyTorch, one item will do for a list of one. None is an empty list.
template <class T>
void read(Builder& b, const Item& item, std::vector<T>& items) {
  if (const List* list = item.as<List>()) {
    for (const Item& element : *list) read(b, element, items.emplace_back());
  } else if (!item.is_none()) {
    read(b, item, items.emplace_back());
  }
}

template <class T>
T read(Builder& b, const Item& item) {
  T value{};
  read(b, item, value);
  return value;
}

}  // namespace lowbeam::aten
