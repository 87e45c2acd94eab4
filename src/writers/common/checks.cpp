#include "writers/common/checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "ir/array.h"
#include "ir/loops.h"
#include "passes/rewrite.h"

namespace lowbeam::writers {
namespace {

using ir::Array;
using ir::Expr;
using ir::Value;

/// The prefix of the size symbols that count faulty elements. No size of a model has such a name.
constexpr std::string_view kFaultsPrefix = "data_size_faults_";
static_assert(kFaultsPrefix.starts_with(ir::kDataSizePrefix));

bool is_passed_check(Value node, const Bounds& bounds) {
  return node.is<ir::BindSize>() && node.as<ir::BindSize>()->symbol.str().starts_with(kFaultsPrefix) &&
         node.input().inputs().empty() && bounds.is_within(node.input(), 0, 0);
}

/// Copies a graph, and inserts each node's checks before it.
class Checker {
 public:
  Checker(const ir::Graph& graph, const ir::Weights& weights)
      : source_(graph),
        bounds_(graph, [&](Value weight) { return weights.at(ir::weight_name(weight)); }),
        loops_(graph),
        copies_(graph) {}

  ir::Graph run() && {
    for (const ir::Requirement& requirement : source_.requirements) {
      b_.set_origin(requirement.origin);
      check_divisors_in(requirement.condition);
    }
    passes::copy_requirements(source_, b_);
    for (const Value node : source_.nodes) {
      b_.set_origin_like(node);
      for (const Expr size : ir::sizes_in(node)) check_divisors_in(size);
      if (const auto* gather = node.as<ir::Gather>()) check_indices(node, 1, gather->wraps);
      if (const auto* scatter = node.as<ir::Scatter>()) check_indices(node, 2, scatter->wraps);
      const bool divides = (node.is(BinaryKind::kDiv) || node.is(BinaryKind::kRem)) && is_integer(node.dtype());
      copies_[node] = divides ? checked_division(node) : b_.emit(node.op(), copies_.of(node.inputs()));
      const auto* carried = node.as<ir::Carried>();
      if (carried != nullptr && carried->index == 0) is_running_[carried->loop] = copies_[node];
    }
    return std::move(b_).finish(copies_.of(source_.outputs));
  }

 private:
  void check_divisors_in(Expr size) {
    if (!checked_sizes_.insert(size).second) return;
    for (const sym::Term& term : size.terms()) {
      for (const sym::Atom* atom : term.factors) {
        check_divisors_in(atom->left);
        check_divisors_in(atom->right);
        if (atom->kind != sym::Atom::Kind::kFloorDiv && atom->kind != sym::Atom::Kind::kMod) continue;
        b_.require(1 - sym::equal(atom->right, 0), fmt::format("it divides by {}, which is zero", atom->right.str()));
      }
    }
  }

  /// The operands from `first` on are indices into operand 0.
  void check_indices(Value node, int first, bool wraps) {
    for (int axis = 0; first + axis < std::ssize(node.inputs()); ++axis) {
      const Value index = node.input(first + axis);
      const Expr size = node.input().size(axis);
      const Expr lowest_index = wraps ? -size : 0;
      if (bounds_.is_within(index, lowest_index, size - 1)) continue;
      require_none(
          node, index, [&](Array x) { return (x < lowest_index) | (x >= size); },
          fmt::format("an index is out of range; it must be from {} to {}", lowest_index.str(), (size - 1).str()));
    }
  }

  /// Processors trap on a division by zero, and on the lowest integer divided by -1, so both divisors are replaced.
  Value checked_division(Value node) {
    const Array dividend(b_, copies_[node.input(0)]);
    const Array given(b_, copies_[node.input(1)]);
    Array divisor = given;
    if (!bounds_.excludes(node.input(1), 0)) {
      require_none(
          node, node.input(1), [](Array x) { return x == 0; }, "it divides an integer by zero");
      divisor = where(given == 0, 1, divisor);
    }
    if (bounds_.excludes(node.input(1), -1)) return b_.emit(node.op(), {dividend, divisor});
    divisor = where(given == -1, 1, divisor);
    return node.is(BinaryKind::kRem) ? dividend % divisor : where(given == -1, -dividend, dividend / divisor);
  }

  void require_none(Value node, Value operand, FunctionRef<Array(Array)> is_faulty, std::string reason) {
    Value distinct = operand;
    while (distinct.is<ir::Broadcast>() || distinct.is<ir::Reshape>() || distinct.is<ir::Permute>()) {
      distinct = distinct.input();
    }
    const Array elements(b_, copies_[distinct]);
    Array count = is_faulty(elements).cast(DType::kI64).sum(ir::all_axes(elements.rank())).reshape({});
    // It is no fault if the operand is broadcast to nothing, or if the node is in a loop or a branch that does not run.
    if (const Expr reads = sym::product(operand.shape()); reads != elements.count())
      count = count * sym::less(0, reads);
    if (const int loop = loops_.home(node); loop != loops_.home(distinct)) {
      count = where({b_, is_running_.at(loop)}, count, 0);
    }
    if (!checked_counts_.insert(count.value().id()).second) return;
    const Expr faults = Expr::symbol(fmt::format("{}{}", kFaultsPrefix, checked_counts_.size()), {0, sym::kUnbounded});
    b_.emit(ir::BindSize{faults}, {count});
    b_.require(sym::equal(faults, 0), std::move(reason));
  }

  const ir::Graph& source_;
  Bounds bounds_;
  ir::Loops loops_;
  ir::Builder b_;
  ir::PerValue<Value> copies_;
  /// Each loop's condition, as its body sees it. A node that reads it cannot be hoisted out of the loop.
  std::map<int, Value> is_running_;
  std::unordered_set<Expr> checked_sizes_;
  std::set<int> checked_counts_;
};

}  // namespace

ir::Graph with_checks(const ir::Graph& graph, const ir::Weights& weights) { return Checker(graph, weights).run(); }

void drop_passed_checks(ir::Graph& graph, const Bounds& bounds) {
  std::unordered_set<Expr> passed;
  for (const Value node : graph.nodes) {
    if (is_passed_check(node, bounds)) passed.insert(sym::equal(node.as<ir::BindSize>()->symbol, 0));
  }
  std::erase_if(graph.nodes, [&](Value node) { return is_passed_check(node, bounds); });
  std::erase_if(graph.requirements, [&](const ir::Requirement& each) { return passed.contains(each.condition); });
}

}  // namespace lowbeam::writers
