// When each requirement is checked: as soon as all of its sizes are known.
#pragma once

#include "ir/graph.h"
#include "sym/bindings.h"

namespace lowbeam::ir {

/// Those that the shapes of the inputs decide.
std::vector<Requirement> requirements_on_inputs(const Graph& graph);

/// Those that wait for this `BindSize` node.
std::vector<Requirement> requirements_after(const Graph& graph, Value binder);

/// Throws at the first that does not hold.
void check(std::span<const Requirement> requirements, const sym::Bindings& sizes);

/// Does what a `BindSize` node does.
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
