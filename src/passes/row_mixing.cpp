#include "passes/row_mixing.h"

#include <algorithm>
#include <optional>
#include <span>

namespace lowbeam::passes {
namespace {

using ir::Expr;
using ir::Value;

/// How the elements of a value belong to rows. One of its axes has a size that is a multiple of the number of rows R,
/// and index `i` along that axis belongs to row `i / run % R`.
struct Rows {
  int axis = 0;
  /// 0 if nothing varies along the axis, so that any length of run describes it.
  Expr run = 0;
  /// Each element is the index of its own row in the call. That may serve only to find that row's elements.
  bool is_index = false;
};

class Prover {
 public:
  explicit Prover(const ir::Graph& graph) : graph_(graph), count_(graph.inputs[0].size(0)), rows_(graph) {}

  Value run() {
    for (const Value node : graph_.nodes) {
      if (ir::is_control(node.op())) return node;
      const bool follows_rows = std::ranges::any_of(node.inputs(), [&](Value x) { return rows_[x].has_value(); });
      if (!follows_rows && are_fixed(ir::sizes_in(node))) continue;  // all rows share it
      rows_[node] = rows_of(node);
      if (!rows_[node]) return node;
    }
    const auto is_index = [&](Value output) { return rows_[output].value_or(Rows()).is_index; };
    const auto found = std::ranges::find_if(graph_.outputs, is_index);
    return found == graph_.outputs.end() ? Value() : *found;
  }

 private:
  /// Whether the size does not depend on the number of rows.
  bool is_fixed(Expr size) const { return std::ranges::count(sym::symbols_in(size), count_.as_atom()) == 0; }
  bool are_fixed(std::span<const Expr> sizes) const {
    return std::ranges::all_of(sizes, [&](Expr size) { return is_fixed(size); });
  }

  /// The size of an axis as a multiple of R, or 0 if it is none.
  Expr multiple_of_count(Expr size) const {
    const std::optional<Expr> quotient = sym::exact_quotient(size, count_);
    return quotient && is_fixed(*quotient) ? *quotient : 0;
  }

  std::optional<Rows> rows_of(Value node) const {
    const ir::Shape& shape = node.shape();
    const auto varying = std::ranges::find_if_not(shape, [&](Expr size) { return is_fixed(size); });
    if (varying == shape.end() || multiple_of_count(*varying) == 0) return std::nullopt;
    if (!are_fixed({varying + 1, shape.end()})) return std::nullopt;
    Rows own{static_cast<int>(varying - shape.begin())};
    if (node.is<ir::Iota>() && *varying != count_) return std::nullopt;
    if (node.inputs().empty()) return Rows{own.axis, node.is<ir::Constant>() ? 0 : 1, node.is<ir::Iota>()};
    if (node.is<ir::Reshape>()) return reshaped(node, own.axis);
    if (!keeps_rows_apart(node, own.axis)) return std::nullopt;

    const Value finder = row_index_of(node);
    for (const Value operand : node.inputs()) {
      const std::optional<Rows>& given = rows_[operand];
      if (!given) continue;
      if (given->is_index && !ir::is_view(node.op()) && operand != finder) return std::nullopt;
      if (finder && operand == node.input()) continue;  // its elements go wherever the index says
      if (own.run != 0 && given->run != 0 && own.run != given->run) return std::nullopt;
      if (own.run == 0) own.run = given->run;
      own.is_index = given->is_index && ir::is_view(node.op());
    }
    // Attention tells tokens apart even if they are all alike, and a scatter's rows are those of its base.
    if (node.is<ir::CausalAttention>() || (finder && node.is<ir::Scatter>())) own.run = 1;
    return own;
  }

  /// In row-major order, a reshape keeps the number of consecutive elements that belong to one row.
  std::optional<Rows> reshaped(Value node, int axis) const {
    if (!rows_[node.input()]) return std::nullopt;  // it has no elements
    const Rows given = rows_[node.input()].value();
    const auto after = [](Value x, int own) { return sym::product(std::span(x.shape()).subspan(own + 1)); };
    const Expr elements = (given.run == 0 ? 1 : given.run) * after(node.input(), given.axis);
    if (elements == 0 || after(node, axis) == 0) return std::nullopt;
    const std::optional<Expr> run = sym::exact_quotient(elements, after(node, axis));
    if (!run || !sym::exact_quotient(multiple_of_count(node.size(axis)), *run)) return std::nullopt;
    return Rows{axis, *run, given.is_index};
  }

  /// For a gather or a scatter that indexes the row axis of its first operand, the index for that axis.
  Value row_index_of(Value node) const {
    if ((!node.is<ir::Gather>() && !node.is<ir::Scatter>()) || !rows_[node.input()]) return {};
    const size_t index = (node.is<ir::Gather>() ? 1 : 2) + rows_[node.input()].value().axis;
    return index < node.inputs().size() ? node.input(index) : Value();
  }

  /// Whether the node neither combines nor moves elements along its row axis. Its result has only that one axis whose
  /// size depends on R, which already rules out a matmul that pairs rows with rows.
  bool keeps_rows_apart(Value node, int axis) const {
    const auto is_other_axis = [&](int other) { return other != axis; };
    if (ir::is_view(node.op()) && !node.is<ir::Slice>()) return true;
    if (ir::is_elementwise(node.op())) return true;
    if (const auto* slice = node.as<ir::Slice>()) return is_other_axis(slice->axis) && is_fixed(slice->start);
    if (const auto* concat = node.as<ir::Concat>()) return is_other_axis(concat->axis);
    if (node.is<ir::Reduce>()) return node.input().size(axis) == node.size(axis);
    if (node.is<ir::MatMul>()) return is_fixed(node.input().size(-1));
    if (node.is<ir::Linear>()) return is_fixed(node.input().size(-1)) && is_other_axis(node.rank() - 1);
    if (node.is<ir::CausalAttention>()) return node.size(0) == count_;
    if (node.is<ir::Attention>()) return axis < node.rank() - 2;
    if (node.is<ir::Convolution>()) return axis == 0 && !rows_[node.input(1)];
    if (const auto* pool = node.as<ir::Pool>()) {
      const ir::Sliding& window = pool->window;
      return pool->size[axis] == 1 && window.stride[axis] == 1 && window.before[axis] == 0 && window.after[axis] == 0;
    }
    if (node.is<ir::Gather>() || node.is<ir::Scatter>()) return indexes_own_row(node);
    if (ir::is_quantize_or_dequantize(node.op())) {
      const auto is_per_row = [&](Value x) { return x.size(axis) == 1 || x.size(axis) == node.size(axis); };
      return std::ranges::all_of(node.inputs(), is_per_row);
    }
    const bool works_on_last_axis = node.is<ir::Norm>() || node.is<ir::Softmax>() || node.is<ir::Scan>() ||
                                    node.is<ir::ArgSort>() || node.is<ir::RotateHalf>() || node.is<ir::RoundRows>();
    return works_on_last_axis && is_fixed(node.input().size(-1)) && is_other_axis(node.rank() - 1);
  }

  /// A table that all rows share may be read anywhere. Any other only at the reader's own row.
  bool indexes_own_row(Value node) const {
    const Value index = row_index_of(node);
    if (!index) return node.is<ir::Gather>() || !rows_[node.inputs().back()];
    const bool is_index = rows_[index] && rows_[index].value().is_index;
    return is_index && std::ranges::count(node.inputs(), index) == 1 &&
           node.input().size(rows_[node.input()].value().axis) == count_;
  }

  const ir::Graph& graph_;
  Expr count_;
  /// Nothing for a value that all rows share.
  ir::PerValue<std::optional<Rows>> rows_;
};

}  // namespace

Value find_row_mixing(const ir::Graph& graph) { return Prover(graph).run(); }

}  // namespace lowbeam::passes
