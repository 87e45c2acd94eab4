#include "ir/builder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/limits.h"
#include "ir/infer.h"
#include "ir/storage.h"

namespace lowbeam::ir {
namespace {

/// Whether a cast or view is the identity, given that its result has the type of its operand.
bool changes_nothing(const Op& op) {
  if (const auto* permute = std::get_if<Permute>(&op)) return std::ranges::is_sorted(permute->order);
  if (const auto* slice = std::get_if<Slice>(&op)) return slice->start == 0 && slice->step == 1;
  return true;
}

}  // namespace

Builder::Builder() : nodes_(std::make_shared<std::deque<Node>>()), origin_(std::make_shared<const Origin>()) {}

Value Builder::emit(Op op, std::vector<Value> inputs) {
  if (const Value computed = compute_on_storage_type(*this, op, inputs)) return computed;
  size_t hash = hash_of(op);
  for (const Value input : inputs) hash_into(hash, input.id());
  const auto is_same = [&](int id) { return (*nodes_)[id].inputs == inputs && (*nodes_)[id].op == op; };
  if (const std::optional<int> same = index_.find(hash, is_same)) return Value(&(*nodes_)[*same]);
  Inference inferred = infer(op, inputs);
  for (const Expr condition : inferred.conditions) require(condition);
  if (is_view(op) || std::holds_alternative<Cast>(op)) {
    const Value x = inputs.front();
    if (x.type() == inferred.type && changes_nothing(op)) return x;
    if (x.is<Constant>()) return constant(x.as<Constant>()->value.cast(inferred.type.dtype), inferred.type.shape);
  }
  if (std::ssize(*nodes_) == limits::kNodes.max) limits::kNodes.refuse("the graph");
  const int id = static_cast<int>(nodes_->size());
  const Value value(
      &nodes_->emplace_back(Node{std::move(op), std::move(inputs), std::move(inferred.type), origin_, id}));
  index_.insert(hash, id);
  return value;
}

Value Builder::emit_from(Value node, std::vector<Value> inputs) {
  std::shared_ptr<const Origin> outer = std::exchange(origin_, node.node_->origin);
  const Value value = emit(node.op(), std::move(inputs));
  origin_ = std::move(outer);
  return value;
}

void Builder::require(Expr condition, std::string reason) {
  if (condition == 0) fail("no input sizes can satisfy it");
  if (!condition.is_constant() && required_.insert(condition).second) {
    requirements_.push_back({condition, *origin_, std::move(reason)});
  }
}

Expr Builder::data_size(Value integer, sym::Range range) {
  if (const auto* constant = integer.as<Constant>()) return constant->value.to_integer();
  if (const auto* size = integer.as<SizeValue>()) return size->size;
  if (range.min == range.max) return range.min;
  const auto [entry, is_new] = data_sizes_.emplace(integer.id(), 0);
  if (is_new) {
    entry->second = Expr::symbol(fmt::format("{}{}", kDataSizePrefix, data_sizes_.size()), range);
    emit(BindSize{entry->second}, {integer});
  }
  return entry->second;
}

std::vector<Value> Builder::loop(std::vector<Value> initial,
                                 const std::function<std::vector<Value>(const std::vector<Value>&)>& body) {
  const int number = ++loops_;
  const std::shared_ptr<const Origin> origin = origin_;
  std::vector<Value> values = std::move(initial);
  for (int i = 0; i < std::ssize(values); ++i) values[i] = emit(Carried{number, i}, {values[i]});
  std::vector<Value> operands = body(values);
  operands.insert(operands.begin(), values.begin(), values.end());
  origin_ = origin;
  const Value end = emit(Loop{number}, operands);
  for (int i = 0; i < std::ssize(values); ++i) values[i] = emit(Final{i}, {end});
  return values;
}

void Builder::reserve_loops_of(const Graph& graph) {
  for (const Value node : graph.nodes) {
    if (const auto* loop = node.as<Loop>()) loops_ = std::max(loops_, loop->loop);
  }
}

Graph Builder::finish(std::vector<Value> outputs) && {
  Graph graph{{}, std::move(outputs), {}, std::move(requirements_), nodes_};
  PerValue<bool> needed(graph);
  for (const Value output : graph.outputs) needed[output] = true;
  for (auto node = nodes_->rbegin(); node != nodes_->rend(); ++node) {
    if (is_always_kept(node->op)) needed[Value(&*node)] = true;
    if (!needed[Value(&*node)]) continue;
    for (const Value input : node->inputs) needed[input] = true;
  }
  for (const Node& node : *nodes_) {
    const Value value(&node);
    if (value.is<Input>()) graph.inputs.push_back(value);
    if (needed[value]) graph.nodes.push_back(value);
  }
  return graph;
}

Value Builder::size_value(Expr size) {
  return size.is_constant() ? constant({DType::kI64, size.constant_term()}) : emit(SizeValue{size});
}

Value Builder::iota(const Shape& shape, int axis) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return broadcast(reshape(emit(Iota{shape[axis]}), line), shape);
}

Value Builder::transpose(Value x, int first, int second) {
  Axes order = all_axes(x.rank());
  std::swap(order[first < 0 ? first + x.rank() : first], order[second < 0 ? second + x.rank() : second]);
  return permute(x, order);
}

Value Builder::broadcast(Value x, const Shape& shape) {
  return emit(Broadcast{shape}, {reshape(x, padded(x.shape(), static_cast<int>(shape.size())))});
}

Value Builder::slice(Value x, int axis, Expr start, Expr length, int64_t step) {
  return emit(Slice{axis, start, length, length == 1 ? 1 : step}, {x});
}

Value Builder::concat(std::vector<Value> parts, int axis) {
  return parts.size() == 1 ? parts.front() : emit(Concat{axis}, std::move(parts));
}

Value Builder::gather(Value source, std::vector<Value> indices, bool wraps) {
  indices.insert(indices.begin(), source);
  return emit(Gather{wraps}, std::move(indices));
}

Value Builder::mean(Value x, const Axes& axes) {
  const Value sum = reduce(ReduceKind::kSum, x, axes);
  return div(sum, size_like(sum, sym::product(permuted(x.shape(), axes))));
}

}  // namespace lowbeam::ir
