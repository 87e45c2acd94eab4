// `Item` is the dynamically typed value that ATen operators take and return, like PyTorch's `IValue`. The overloads of
// `read` convert it to the parameter types of an import rule.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/complex.h"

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

/// A complex tensor, or a Python complex number. A parameter of this type also accepts real arguments.
using ir::Complex;

/// A complex dtype.
struct ComplexType {
  DType part;
};

struct Item;
using List = std::vector<Item>;

/// The body of a higher-order operator. Each call imports it again. `repeats` says that it is inside a loop.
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

/// A parameter that takes a tensor or a Python number. In type promotion, numbers rank below tensors.
struct Operand {
  Value value;
  bool is_number = false;

  Operand() = default;
  Operand(Value tensor) : value(tensor) {}  // NOLINT(*-explicit-*)
  Operand(Array tensor) : value(tensor) {}  // NOLINT(*-explicit-*)
  static Operand number(Builder& b, double number);
};

/// The type of a parameter that cannot affect inference, such as `sparse_grad`. It accepts any argument.
struct Ignored {};

using Dims = std::vector<int64_t>;
using MaybeArray = std::optional<Array>;
using MaybeDType = std::optional<DType>;

/// Applies `replace` to every tensor in the item, including both parts of a complex tensor.
Item map_tensors(const Item& item, const std::function<Value(Value)>& replace);

// Each overload throws if the item cannot be converted to its type.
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

/// As in PyTorch, a single item is accepted as a list of one. None reads as an empty list.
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
