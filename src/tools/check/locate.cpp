#include "tools/check/locate.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/error.h"
#include "reference/evaluate.h"
#include "tools/check/compare.h"
#include "tools/check/excerpt.h"

namespace lowbeam::check {
namespace {

using ir::Value;

/// Whether the least change to a float operand can change the result by a whole step.
bool jumps(Value node) {
  using enum UnaryKind;
  if (node.inputs().empty() || !is_float(node.input().dtype())) return false;
  return !is_float(node.dtype()) || is_float8(node.dtype()) || node.is<ir::RoundRows>() || node.is(kRound) ||
         node.is(kFloor) || node.is(kCeil) || node.is(kTrunc) || node.is(BinaryKind::kRem);
}

class Locator {
 public:
  Locator(const Model& model, const BackendUnderTest& backend, std::span<const Tensor> inputs)
      : model_(model), backend_(backend), recording_(model, inputs), tolerance_(tolerance_of(model.graph)) {}

  std::optional<Finding> run() const {
    const auto [culprit, first] = first_to_diverge();
    if (!culprit) {  // it takes the whole model, with its own outputs
      return Finding{
          backend_.name, {}, "", "no part of the model goes wrong by itself", "please report this, with the model"};
    }
    Model part = recording_.up_to(outputs_after(culprit));
    std::vector<Tensor> expected = recording_.values_of(outputs_after(culprit));
    int64_t count = std::ranges::count_if(recording_.operations(),
                                          [&, last = culprit](Value node) { return node.id() <= last.id(); });
    const std::vector<Value> window = shrunk(first);
    if (window.size() != 1 && jumps(first)) return std::nullopt;
    if (!window.empty()) {
      part = recording_.only(window).value();
      expected = recording_.values_of({first});
      count = std::ssize(window);
    }
    return Finding{.stage = stage_at_fault(part, expected),
                   .origin = first.origin(),
                   .sizes = "",
                   .error = by_backend(part, expected).description,
                   .remedy = "please report this, with the reproducer",
                   .reproducer = part,
                   .reproducer_nodes = count};
  }

 private:
  static Difference attempt(const std::function<std::vector<Tensor>()>& run, std::span<const Tensor> expected) {
    try {
      return compare(run(), expected);
    } catch (const Error& error) {
      return {std::numeric_limits<double>::infinity(), expected.size() - 1, error.what()};
    }
  }

  Difference by_backend(const Model& part, std::span<const Tensor> expected) const {
    return attempt([&] { return backend_.build(part)(part.sample_inputs); }, expected);
  }

  /// The operations up to this one whose values are needed after it.
  std::vector<Value> outputs_after(Value last) const {
    ir::PerValue<bool> is_needed(model_.graph);
    for (const Value output : model_.graph.outputs) is_needed[output] = true;
    is_needed[last] = true;
    for (auto node = model_.graph.nodes.rbegin(); node != model_.graph.nodes.rend(); ++node) {
      if (node->id() <= last.id() && !(node->is<ir::Broadcast>() && is_needed[*node])) continue;
      for (const Value input : node->inputs()) is_needed[input] = true;
    }
    std::vector<Value> outputs = recording_.operations();
    std::erase_if(outputs, [&](Value node) { return node.id() > last.id() || !is_needed[node]; });
    return outputs;
  }

  /// By bisection, the end of the shortest start of the model that goes wrong, and the value that is wrong then.
  std::pair<Value, Value> first_to_diverge() const {
    const std::vector<Value>& operations = recording_.operations();
    std::pair<Value, Value> found;
    for (size_t good = 0, bad = operations.size(); good < bad;) {
      const size_t middle = found.first ? (good + bad) / 2 : bad - 1;
      const std::vector<Value> outputs = outputs_after(operations[middle]);
      const Difference difference = by_backend(recording_.up_to(outputs), recording_.values_of(outputs));
      if (difference.error > tolerance_) {
        found = {operations[middle], outputs[difference.tensor]};
        bad = middle;
      } else {
        good = middle + 1;
      }
    }
    return found;
  }

  bool shows_fault(const std::vector<Value>& window) const {
    const std::optional<Model> part = recording_.only(window);
    return part && by_backend(*part, recording_.values_of({window.back()})).error > tolerance_;
  }

  /// Few operations that end in this one and go wrong by themselves, in order; none if there are no such.
  std::vector<Value> shrunk(Value last) const {
    constexpr size_t kMostToThin = 32;
    const auto is_later = [](Value a, Value b) { return a.id() > b.id(); };
    std::set<Value, decltype(is_later)> waiting({last}, is_later);
    std::vector<Value> window;
    for (size_t size = 1; window.empty() || !shows_fault(window); size *= 2) {
      if (waiting.empty()) return {};
      while (window.size() < size && !waiting.empty()) {
        window.insert(window.begin(), waiting.extract(waiting.begin()).value());
        for (const Value operand : recording_.operands_of(window.front())) waiting.insert(operand);
      }
    }
    for (size_t i = 0; i + 1 < window.size() && window.size() <= kMostToThin;) {
      std::vector<Value> fewer = window;
      fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(i));
      if (shows_fault(fewer)) {
        window = fewer;
      } else {
        ++i;
      }
    }
    return window;
  }

  /// The first pass after which the reference evaluator goes wrong too, or else the target itself.
  std::string stage_at_fault(const Model& part, std::span<const Tensor> expected) const {
    ir::Graph graph = part.graph;
    for (const passes::Pass& pass : backend_.passes) {
      const auto evaluate = [&] { return reference::evaluate(graph = pass(graph), part.sample_inputs, part.weights); };
      if (attempt(evaluate, expected).error > tolerance_) return fmt::format("pass {}", pass.name);
    }
    return backend_.name;
  }

  const Model& model_;
  const BackendUnderTest& backend_;
  Recording recording_;
  double tolerance_;
};

}  // namespace

std::optional<Finding> locate_fault(const Model& model, const BackendUnderTest& backend,
                                    std::span<const Tensor> inputs) {
  return Locator(model, backend, inputs).run();
}

}  // namespace lowbeam::check
