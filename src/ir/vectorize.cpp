#include "ir/vectorize.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/error.h"
#include "ir/definitions.h"
#include "ir/indexing.h"

namespace lowbeam::ir {
namespace {

/// A symbolic index is carried by a loop that does not exist, so the verifier refuses a graph that keeps one.
constexpr int kSymbolicLoop = -2;

class Vectorizer {
 public:
  Vectorizer(Array index, Expr count) : b_(index.builder()), index_(index), count_(count) {
    stacks_[index_.id()] = arange(b_, count);
  }

  Array run(Value value) {
    const Origin outer = b_.origin();
    for (const auto& [id, node] : unvisited_beneath(value)) {
      b_.set_origin_like(node);
      const bool varies = std::ranges::any_of(node.inputs(), [this](Value input) { return is_stacked(input); });
      const Value stack = varies ? vectorized(node) : Value();
      stacks_[id] = stack;
    }
    b_.set_origin(outer);
    return stacked(value);
  }

 private:
  /// In topological order. Nothing that is older than the index can depend on it.
  std::map<int, Value> unvisited_beneath(Value value) const {
    std::map<int, Value> found;
    for (std::vector<Value> pending = {value}; !pending.empty();) {
      const Value node = pending.back();
      pending.pop_back();
      if (node.id() < index_.id() || stacks_.contains(node.id()) || !found.emplace(node.id(), node).second) continue;
      pending.insert(pending.end(), node.inputs().begin(), node.inputs().end());
    }
    return found;
  }

  bool is_stacked(Value value) const { return stacks_.contains(value.id()) && stacks_.at(value.id()); }

  Array stacked(Value value) {
    return {b_, is_stacked(value) ? stacks_.at(value.id()) : b_.broadcast(value, joined({count_}, value.shape()))};
  }

  Arrays stacked(std::span<const Value> values) {
    Arrays stacks;
    for (const Value value : values) stacks.push_back(stacked(value));
    return stacks;
  }

  /// The same operation, with one more axis in front.
  std::optional<Op> shifted(Value node) const {
    Op op = node.op();
    const auto shift = [](Axes& axes) { std::ranges::for_each(axes, [](int& axis) { ++axis; }); };
    const auto adapt = [&]<class T>(T& held) {
      if constexpr (OneOf<T, Reshape, Broadcast>) held.shape.insert(held.shape.begin(), count_);
      if constexpr (OneOf<T, Slice, Concat>) ++held.axis;
      if constexpr (OneOf<T, Reduce>) shift(held.axes);
      if constexpr (OneOf<T, Permute>) shift(held.order), held.order.insert(held.order.begin(), 0);
      return OneOf<T, Concat, Reduce, Scan, ArgSort, Softmax, RotateHalf, Attention, Factorize, SolveTriangular>;
    };
    return std::visit(adapt, op) || is_view(op) || is_elementwise(op) ? std::optional(op) : std::nullopt;
  }

  Value vectorized(Value node) {
    if (is_control(node.op())) fail("{} runs a loop or reads a size from a tensor, inside vmap", node.origin().op);
    if (const std::optional<Op> op = shifted(node)) return b_.emit(*op, values_of(stacked(node.inputs())));
    if (node.is<Gather>() || node.is<Scatter>()) return indexed(node);

    std::vector<Value> inputs = node.inputs();
    inputs[0] = stacked(inputs[0]);
    const bool shares_others =
        std::none_of(node.inputs().begin() + 1, node.inputs().end(), [this](Value x) { return is_stacked(x); });
    if (shares_others && (node.is<Norm>() || node.is<Linear>())) return b_.emit(node.op(), inputs);
    if (shares_others && node.is<Convolution>()) {
      inputs[0] = Array(b_, inputs[0]).merge(0, 2);
      return b_.reshape(b_.emit(node.op(), inputs), joined({count_}, node.shape()));
    }
    if (!node.is<MatMul>()) return run(expand(b_, node));
    if (inputs[1].rank() > 2 || !shares_others) {
      if (inputs[1].rank() == 2) inputs[0] = Array(b_, inputs[0]).merge(1, inputs[0].rank() - 2);
      inputs[1] = stacked(inputs[1]);
    }
    return b_.reshape(b_.emit(node.op(), inputs), joined({count_}, node.shape()));
  }

  Value indexed(Value node) {
    const Array source(b_, node.input());
    const bool is_shared = node.is<Gather>() && !is_stacked(source);
    if (is_shared && node.inputs().size() == 2 && node.input(1) == index_ && source.size(0) == count_) return source;
    const int first = node.is<Gather>() ? 1 : 2;
    Arrays operands = stacked(node.inputs());
    if (is_shared) {
      operands[0] = source;
    } else {
      operands.insert(operands.begin() + first, operands[first].positions(0).broadcast(operands[first].shape()));
    }
    return b_.emit(node.op(), values_of(operands));
  }

  Builder& b_;
  Value index_;
  Expr count_;
  /// By the id of each visited node. Null for those that do not depend on the index.
  std::unordered_map<int, Value> stacks_;
};

}  // namespace

Array symbolic_index(Builder& b) {
  const Value start = b.constant({DType::kI64, 0});
  return {b, b.emit(Carried{kSymbolicLoop, b.node_count()}, {start})};
}

Array vectorize(Array value, Array index, Expr count) { return Vectorizer(index, count).run(value); }

}  // namespace lowbeam::ir
