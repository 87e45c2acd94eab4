// The values that ATen operators take and give, and how they become the parameters of an import rule.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/array.h"

namespace lowbeam::aten {

using ir::Array;
using ir::Arrays;
using ir::Axes;
using ir::Builder;
using ir::kInfinity;
using ir::kNan;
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

/// A complex tensor, or a Python number whose parts are float64. As a parameter it also takes real ones.
struct Complex {
  Array re;
  Array im;
  bool is_number = false;
};

struct ComplexType {
  DType part;
};

struct Item;
using List = std::vector<Item>;

/// The body of a higher-order operator. Calling it imports it once more; `repeats` says that it may run many times.
using Subgraph = std::function<List(const List& inputs, bool repeats)>;

/// None, a tensor, a Python number (an int is an `Expr`), a string, a dtype, a list, or a graph.
struct Item : std::variant<std::monostate, Value, Expr, Condition, Real, std::string, DType, List, Complex, ComplexType,
                           Subgraph> {
  using variant::variant;
  Item(const Arrays& tensors) : Item(ir::values_of(tensors)) {}                               // NOLINT(*-explicit-*)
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
  Operand(Array tensor) : value(tensor) {}  // NOLINT(*-explicit-*)
  static Operand number(Builder& b, double number);
};

/// A parameter that cannot change the result of inference, such as `sparse_grad`. Rules say so by taking this type.
struct Ignored {};

using Dims = std::vector<int64_t>;
using MaybeArray = std::optional<Array>;
using MaybeDType = std::optional<DType>;

/// The item with each tensor in it, and each part of a complex one, replaced.
Item map_tensors(const Item& item, const std::function<Value(Value)>& replace);

// Each of these throws if the item is of another kind.
void read(Builder& b, const Item& item, Value& tensor);
void read(Builder& b, const Item& item, Array& tensor);
void read(Builder& b, const Item& item, Complex& complex);
void read(Builder& b, const Item& item, Subgraph& graph);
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
