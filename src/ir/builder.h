#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"
#include "ir/node_index.h"

namespace lowbeam::ir {

/// The prefix of the symbols that `Builder::data_size` creates. No other symbol may use it.
inline constexpr std::string_view kDataSizePrefix = "data_size_";

/// Builds graphs that are valid by construction. Every node is type-checked as it is added, and each condition on its
/// sizes that cannot be proved becomes a `Requirement`. Identical nodes are shared, and `finish` keeps only what the
/// outputs need, so no graph has common subexpressions or dead code.
class Builder {
 public:
  Builder();

  /// Sets the origin of the nodes and requirements that are added from now on.
  void set_origin(Origin origin) { origin_ = std::make_shared<const Origin>(std::move(origin)); }
  const Origin& origin() const { return *origin_; }
  void set_origin_like(Value value) { origin_ = value.node_->origin; }

  /// Adds a node. A cast or view that changes nothing returns its operand, and a cast or view of a constant is folded.
  /// Arithmetic on a storage type becomes several nodes (storage.h).
  Value emit(Op op, std::vector<Value> inputs = {});

  /// Adds a node with the operation and origin of `node`, but other operands.
  Value emit_from(Value node, std::vector<Value> inputs);

  /// Adds a condition that is checked at run time. Throws if it can never hold.
  void require(Expr condition, std::string reason = "");

  /// Turns an int64 of rank 0 into a size. Unless the value is a known size already, the result is a new data-dependent
  /// symbol, whose range is checked at run time.
  Expr data_size(Value integer, sym::Range range = {});

  /// Builds a while loop, and returns the final values of its variables. `body` maps the loop-carried values to those
  /// of the next iteration. The first of them is the loop's condition.
  std::vector<Value> loop(std::vector<Value> initial,
                          const std::function<std::vector<Value>(const std::vector<Value>&)>& body);

  /// Call this before copying a graph's loops, if new ones may be built among them.
  void reserve_loops_of(const Graph& graph);

  int node_count() const { return static_cast<int>(nodes_->size()); }

  Graph finish(std::vector<Value> outputs) &&;

  Value input(std::string name, Type type) { return emit(Input{std::move(name), std::move(type)}); }
  Value weight(std::string name, Type type) { return emit(Weight{std::move(name), std::move(type)}); }
  Value constant(Scalar value, Shape shape = {}) { return emit(Constant{value, std::move(shape)}); }
  Value constant_like(Value like, double value) { return constant({like.dtype(), value}, like.shape()); }
  /// A value with the type of `like`, filled with `size`.
  Value size_like(Value like, Expr size) { return broadcast(cast(size_value(size), like.dtype()), like.shape()); }
  Value size_value(Expr size);
  /// A tensor in which each element holds its own index along `axis`.
  Value iota(const Shape& shape, int axis = 0);

  Value unary(UnaryKind kind, Value x) { return emit(Unary{kind}, {x}); }
  Value binary(BinaryKind kind, Value a, Value b) { return emit(Binary{kind}, {a, b}); }
  Value add(Value a, Value b) { return binary(BinaryKind::kAdd, a, b); }
  Value sub(Value a, Value b) { return binary(BinaryKind::kSub, a, b); }
  Value mul(Value a, Value b) { return binary(BinaryKind::kMul, a, b); }
  Value div(Value a, Value b) { return binary(BinaryKind::kDiv, a, b); }
  Value add(Value x, double number) { return add(x, constant_like(x, number)); }
  Value mul(Value x, double number) { return mul(x, constant_like(x, number)); }
  Value select(Value condition, Value yes, Value no) { return emit(Select{}, {condition, yes, no}); }
  Value cast(Value x, DType dtype) { return emit(Cast{dtype}, {x}); }
  /// Casts narrower floats to float32, and leaves other dtypes unchanged.
  Value widen(Value x) { return is_float(x.dtype()) ? cast(x, compute_type(x.dtype())) : x; }

  Value reshape(Value x, const Shape& shape) { return emit(Reshape{shape}, {x}); }
  Value permute(Value x, const Axes& order) { return emit(Permute{order}, {x}); }
  /// Swaps two axes; negative ones count from the end.
  Value transpose(Value x, int first = -2, int second = -1);
  /// Prepends axes if `shape` has a higher rank.
  Value broadcast(Value x, const Shape& shape);
  Value slice(Value x, int axis, Expr start, Expr length, int64_t step = 1);

  Value concat(std::vector<Value> parts, int axis);
  Value gather(Value source, std::vector<Value> indices, bool wraps);
  Value reduce(ReduceKind kind, Value x, const Axes& axes) { return axes.empty() ? x : emit(Reduce{kind, axes}, {x}); }
  Value mean(Value x, const Axes& axes);
  Value matmul(Value a, Value b) { return emit(MatMul{a.dtype()}, {a, b}); }

 private:
  std::shared_ptr<std::deque<Node>> nodes_;
  NodeIndex index_;
  std::vector<Requirement> requirements_;
  std::unordered_set<Expr> required_;
  std::shared_ptr<const Origin> origin_;
  /// The data-dependent symbols, keyed by the id of the value that each is read from.
  std::unordered_map<int, Expr> data_sizes_;
  int loops_ = 0;
};

}  // namespace lowbeam::ir
