#include "ir/requirements.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam::ir {
namespace {

constexpr int kFromInputs = -1;

/// The requirements that become checkable at the `BindSize` node with this id, or at `kFromInputs`.
std::vector<Requirement> due_at(const Graph& graph, int id) {
  std::unordered_map<const sym::Atom*, int> binders;
  for (const Value node : graph.nodes) {
    if (const auto* binder = node.as<BindSize>()) binders[binder->symbol.as_atom()] = node.id();
  }
  std::vector<Requirement> due;
  for (const Requirement& requirement : graph.requirements) {
    int last = kFromInputs;
    for (const sym::Atom* symbol : sym::symbols_in(requirement.condition)) {
      if (binders.contains(symbol)) last = std::max(last, binders.at(symbol));
    }
    if (last == id) due.push_back(requirement);
  }
  return due;
}

}  // namespace

std::vector<Requirement> requirements_on_inputs(const Graph& graph) { return due_at(graph, kFromInputs); }

std::vector<Requirement> requirements_after(const Graph& graph, Value binder) { return due_at(graph, binder.id()); }

void check(std::span<const Requirement> requirements, const sym::Bindings& sizes) {
  for (const auto& [condition, origin, reason] : requirements) {
    if (sizes.evaluate(condition) != 0) continue;
    // An assertion on a tensor's values fails the same however the model is exported.
    if (!reason.empty() && condition.as_atom() != nullptr && condition.as_atom()->is_symbol()) {
      const std::string message = fmt::format("{}: {}", origin.str(), printable(reason));
      if (reason.starts_with("linalg.") || reason.starts_with("torch.linalg.")) throw LinAlgError(message);
      throw Error(message);
    }
    mismatch("{} needs {}, but the inputs have {}{}", origin.str(), in_words(condition), sizes.describe(condition),
             reason.empty() ? "" : ": " + printable(reason));
  }
}

SizeBinder::SizeBinder(const Graph& graph, Value binder)
    : symbol_(binder.as<BindSize>()->symbol.as_atom()),
      origin_(binder.origin()),
      requirements_(requirements_after(graph, binder)) {}

void SizeBinder::bind(int64_t value, sym::Bindings& sizes) const {
  if (!symbol_->range.contains(value)) {
    mismatch("{} gives {}, which must be {}", origin_.str(), value, describe(symbol_->range));
  }
  sizes.bind(*symbol_, value);
  check(requirements_, sizes);
}

std::string describe(sym::Range range) {
  if (range.max == sym::kUnbounded) return fmt::format("at least {}", range.min);
  return fmt::format("from {} to {}", range.min, range.max);
}

}  // namespace lowbeam::ir
