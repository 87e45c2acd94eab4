#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "ir/op.h"

namespace lowbeam::ir {

/// Where in the user's model a node came from. Any part may be empty.
struct Origin {
  std::string op;      ///< "aten.linear.default"
  std::string module;  ///< "encoder.layer.0.query"
  std::string line;    ///< "model.py:41"

  /// "aten.linear.default (model.py:41, in encoder.layer.0.query)"
  std::string str() const;
  bool operator==(const Origin&) const = default;
};

struct Node;

/// A handle to a node, and to the tensor that it computes. It stays valid as long as the builder, or any copy of the
/// graph that holds the node.
class Value {
 public:
  Value() = default;
  explicit Value(const Node* node) : node_(node) {}

  const Op& op() const;
  const std::vector<Value>& inputs() const;
  const Type& type() const;
  const Origin& origin() const;
  /// Unique within its graph, below `Graph::id_limit`, and larger than the id of each input.
  int id() const;

  Value input(size_t index = 0) const { return inputs()[index]; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end.
  Expr size(int axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }

  /// The operation if it is a `T`, else null.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&op());
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }
  bool is(UnaryKind kind) const { return is<Unary>() && as<Unary>()->kind == kind; }
  bool is(BinaryKind kind) const { return is<Binary>() && as<Binary>()->kind == kind; }

  /// The value, if the node is a `Constant`.
  std::optional<double> number() const {
    return is<Constant>() ? std::optional(as<Constant>()->value.to_double()) : std::nullopt;
  }

  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Value&) const = default;

 private:
  friend class Builder;
  const Node* node_ = nullptr;
};

struct Node {
  Op op;
  std::vector<Value> inputs;
  Type type;
  std::shared_ptr<const Origin> origin;
  int id = 0;
};

inline const Op& Value::op() const { return node_->op; }
inline const std::vector<Value>& Value::inputs() const { return node_->inputs; }
inline const Type& Value::type() const { return node_->type; }
inline const Origin& Value::origin() const { return *node_->origin; }
inline int Value::id() const { return node_->id; }

/// A condition on sizes that could not be proved at compile time. Every call checks it as soon as its sizes are known.
struct Requirement {
  Expr condition;
  Origin origin;
  /// The message of the model's own assertion, if it has one.
  std::string reason{};
};

inline Type type_of(const Tensor& tensor) {
  return {tensor.dtype(), Shape(tensor.shape().begin(), tensor.shape().end())};
}

/// The data of a graph's `Weight` nodes, by name.
using Weights = std::map<std::string, Tensor, std::less<>>;

/// An immutable function from tensors to tensors, made by a `Builder`. A pass builds a new graph.
struct Graph {
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  /// The inputs and every node that the outputs need, in topological order.
  std::vector<Value> nodes;
  std::vector<Requirement> requirements;
  std::shared_ptr<const std::deque<Node>> storage;

  size_t id_limit() const { return storage->size(); }
};

/// A side table with a `T` for each value of a graph. Entries start as `T{}`.
template <class T>
class PerValue {
 public:
  explicit PerValue(const Graph& graph) : items_(graph.id_limit()) {}

  decltype(auto) operator[](Value value) { return items_[value.id()]; }
  decltype(auto) operator[](Value value) const { return items_[value.id()]; }

  std::vector<T> of(const std::vector<Value>& values) const {
    std::vector<T> items;
    items.reserve(values.size());
    for (const Value value : values) items.push_back((*this)[value]);
    return items;
  }

 private:
  std::vector<T> items_;
};

/// How often each value is an operand or an output.
PerValue<int> count_uses(const Graph& graph);

/// The size expressions that a node uses: its shape, and any among its attributes.
Shape sizes_in(Value node);

/// The name of a `Weight`, or of the weight that initializes a state input. Empty for other nodes.
std::string weight_name(Value node);

/// The inputs that the graph mutates. Their new values are its last outputs.
std::vector<Value> written_inputs(const Graph& graph);

/// Whether the graph has a loop, or a size that depends on data.
bool has_control(const Graph& graph);

/// The symbols in the shapes of the inputs, in order of appearance.
std::vector<const sym::Atom*> symbols_of(const Graph& graph);

}  // namespace lowbeam::ir
