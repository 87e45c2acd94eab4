#pragma once

#include <string_view>
#include <vector>

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// What a back end can run.
struct Target {
  std::string_view name;
  std::function<bool(Value node)> is_legal;
  /// The target's own ways to respell a node that is not legal. They are tried before a composite's definition.
  std::vector<Rule> lowerings;
  /// Respellings that leave the node in place, in other company. Each node meets them once, before all else.
  std::vector<Rule> adjustments{};
  /// Each node meets these once, after the adjustments. They let a product take the integers of quantized factors.
  std::vector<Rule> absorptions{};
  /// An engine's graph is reshaped to save work, even beyond what its author would recognise.
  bool is_engine = false;
  /// That makes sizes depend on data, which pays only where the host need not wait for them.
  bool skips_padding = false;
};

/// Replaces what the target cannot run by the target's lowerings, or else by definitions.
ir::Graph legalize(const ir::Graph& graph, const Target& target);

/// Throws one error that lists every node that the target cannot run, so that no back end ever meets one.
void check_legal(const ir::Graph& graph, const Target& target);

}  // namespace lowbeam::passes
