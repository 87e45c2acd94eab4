#include "writers/common/faults.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "ir/indexing.h"
#include "ir/iteration.h"
#include "ir/loops.h"
#include "ir/requirements.h"

namespace lowbeam::writers {
namespace {

using ir::Array;
using ir::Expr;
using ir::Value;

bool is_read_from_data(Expr size) {
  return std::ranges::any_of(sym::symbols_in(size),
                             [](const sym::Atom* symbol) { return symbol->text.starts_with(ir::kDataSizePrefix); });
}

bool has_data_shape(Value node) { return std::ranges::any_of(node.shape(), is_read_from_data); }

class Poisoner {
 public:
  Poisoner(const ir::Graph& graph, const FaultFinder& find_other)
      : source_(graph), find_other_(find_other), loops_(graph), copies_(graph) {}

  ir::Graph run() && {
    for (const auto& [condition, origin, reason] : ir::requirements_on_inputs(source_)) {
      b_.set_origin(origin);
      b_.require(condition, reason);
    }
    b_.reserve_loops_of(source_);
    for (const Value node : source_.nodes) {
      b_.set_origin_like(node);
      const ir::Arrays operands = arrays_of(b_, copies_.of(node.inputs()));
      copies_[node] = copy(node, operands);
      const std::optional<Array> faults = find_other_ ? find_other_(node, operands) : std::nullopt;
      if (faults) add_fault(node, any(*faults));
    }
    std::vector<Value> outputs = copies_.of(source_.outputs);
    if (const auto fault = faults_.find(ir::Loops::kOutside); fault != faults_.end()) {
      b_.set_origin({});
      for (Value& output : outputs) output = where(fault->second, poison(output.dtype()), Array(b_, output));
    }
    return std::move(b_).finish(outputs);
  }

 private:
  Array poison(DType dtype) {
    const ReduceKind kind = is_unsigned(dtype) ? ReduceKind::kMin : ReduceKind::kMax;
    return {b_, b_.constant(is_float(dtype) ? Scalar(dtype, ir::kNan) : identity_element(kind, dtype))};
  }

  void add_fault(Value node, Array fault) {
    const auto [entry, is_first] = faults_.emplace(loops_.home(node), fault);
    if (!is_first) entry->second = entry->second | fault;
  }

  Value copy(Value node, const ir::Arrays& operands) {
    if (node.is<ir::BindSize>()) return bind(node, operands[0]);
    if (node.is<ir::Loop>()) return close_loop(node, values_of(operands));
    if (const auto* size = node.as<ir::SizeValue>()) return as_tensor(size->size);
    if (const auto* slice = node.as<ir::Slice>(); slice != nullptr && is_read_from_data(slice->start)) {
      const Array positions = as_tensor(slice->start) + arange(b_, slice->length) * slice->step;
      return take(operands[0], slice->axis, positions);
    }
    return b_.emit(node.op(), values_of(operands));
  }

  Array bind(Value binder, Array value) {
    const sym::Atom& symbol = *binder.as<ir::BindSize>()->symbol.as_atom();
    sizes_[&symbol] = value;
    if (symbol.range.min > -sym::kUnbounded) add_fault(binder, value < symbol.range.min);
    if (symbol.range.max < sym::kUnbounded) add_fault(binder, value > symbol.range.max);
    for (const ir::Requirement& requirement : ir::requirements_after(source_, binder)) {
      add_fault(binder, as_tensor(requirement.condition) == 0);
    }
    return value;
  }

  /// A loop with checks in it carries one more variable, which says whether any has failed.
  Value close_loop(Value node, std::vector<Value> operands) {
    const int loop = node.as<ir::Loop>()->loop;
    if (!faults_.contains(loop)) return b_.emit(node.op(), operands);
    const int count = static_cast<int>(operands.size()) / 2;
    const Array so_far(b_, b_.emit(ir::Carried{loop, count}, {b_.constant({DType::kBool, false})}));
    operands.insert(operands.begin() + count, so_far);
    operands.push_back(so_far | faults_.at(loop));
    const Value closed = b_.emit(node.op(), operands);
    add_fault(node, {b_, b_.emit(ir::Final{count}, {closed})});
    return closed;
  }

  Array as_tensor(Expr size) {
    if (!is_read_from_data(size)) return {b_, b_.size_value(size)};
    if (const sym::Atom* atom = size.as_atom()) return as_tensor(*atom);
    Array sum(b_, b_.size_value(size.constant_term()));
    for (const sym::Term& term : size.terms()) {
      Array product(b_, b_.size_value(term.coefficient));
      for (const sym::Atom* factor : term.factors) product = product * as_tensor(*factor);
      sum = sum + product;
    }
    return sum;
  }

  Array as_tensor(const sym::Atom& atom) {
    using Kind = sym::Atom::Kind;
    if (!is_read_from_data(atom.expr())) return as_tensor(atom.expr());
    if (atom.is_symbol()) return sizes_.at(&atom);
    const Array left = as_tensor(atom.left);
    const Array right = as_tensor(atom.right);
    if (atom.kind == Kind::kMin) return minimum(left, right);
    if (atom.kind == Kind::kMax) return maximum(left, right);
    if (atom.kind == Kind::kEqual) return (left == right).cast(DType::kI64);
    if (atom.kind == Kind::kLess) return (left < right).cast(DType::kI64);
    const Array divisor = where(right == 0, 1, right);  // a requirement fails then
    const Array rest = left % divisor;
    const Array quotient = left / divisor - ((rest != 0) & ((rest < 0) ^ (divisor < 0))).cast(DType::kI64);
    return atom.kind == Kind::kFloorDiv ? quotient : left - quotient * divisor;
  }

  const ir::Graph& source_;
  const FaultFinder& find_other_;
  ir::Loops loops_;
  ir::Builder b_;
  ir::PerValue<Value> copies_;
  std::map<const sym::Atom*, Array> sizes_;
  /// For each loop, and for what is outside all loops: whether a check there has failed.
  std::map<int, Array> faults_;
};

}  // namespace

std::string data_size_obstacle(Value node, std::string_view format) {
  if (!has_data_shape(node) || std::ranges::any_of(node.inputs(), has_data_shape)) return "";
  return fmt::format(
      "the size of its result depends on the data, and in {} every size must follow from those of the inputs; use a "
      "mask or a fixed size, or write ONNX or Linalg",
      format);
}

ir::Graph poison_on_faults(const ir::Graph& graph, const FaultFinder& find_other) {
  return Poisoner(graph, find_other).run();
}

}  // namespace lowbeam::writers
