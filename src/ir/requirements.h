// Run-time checking of requirements. Each is checked as soon as all of its sizes are known.
#pragma once

#include "ir/graph.h"
#include "sym/bindings.h"

namespace lowbeam::ir {

/// The requirements that depend only on the shapes of the inputs.
std::vector<Requirement> requirements_on_inputs(const Graph& graph);

/// The requirements that can be checked once this `BindSize` node has run.
std::vector<Requirement> requirements_after(const Graph& graph, Value binder);

/// Throws at the first requirement that does not hold.
void check(std::span<const Requirement> requirements, const sym::Bindings& sizes);

/// Executes a `BindSize` node.
class SizeBinder {
 public:
  SizeBinder(const Graph& graph, Value binder);

  /// Throws if the value is outside the symbol's range, or breaks a requirement.
  void bind(int64_t value, sym::Bindings& sizes) const;

 private:
  const sym::Atom* symbol_;
  Origin origin_;
  std::vector<Requirement> requirements_;
};

/// "from 1 to 512", "at least 0"
std::string describe(sym::Range range);

}  // namespace lowbeam::ir
