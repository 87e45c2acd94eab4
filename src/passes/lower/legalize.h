#pragma once

#include <string_view>
#include <vector>

#include "passes/rewrite.h"

namespace lowbeam::passes {

/// Describes what a backend can run, and how to lower everything else.
struct Target {
  std::string_view name;
  std::function<bool(Value node)> is_legal;
  /// Target-specific rewrites for illegal nodes. They are tried before a composite is expanded to its definition.
  std::vector<Rule> lowerings;
  /// Rewrites that are applied once to each node before anything else, so a replacement may contain the original node.
  std::vector<Rule> adjustments{};
  /// Rewrites that fuse quantized operands into matmuls. They are applied once to each node, after the adjustments.
  std::vector<Rule> absorptions{};
  /// Rewrites that are applied once to each node after the lowerings. What they build must be legal.
  std::vector<Rule> finishes{};
  /// Enables the passes under prune/. Written files go without them, so that their graphs still resemble the model.
  bool is_engine = false;
  /// Enables `skip_padding`. Its data-dependent sizes pay off only where the host need not wait for a device.
  bool skips_padding = false;
  /// Enables `join_projections`. The CPU engine joins such matmuls in its plan instead.
  bool joins_projections = false;
  /// If this gives a text for a node that is left after lowering, that is an obstacle too.
  std::function<std::string(Value node)> obstacle{};
};

/// Replaces the composites of `ops/high_level.h` by their definitions.
ir::Graph expand_high_level(const ir::Graph& graph);

/// Replaces illegal nodes using the target's lowerings, or else by expanding composites to their definitions.
ir::Graph legalize(const ir::Graph& graph, const Target& target);

/// Throws one error that lists every illegal node, so that a backend never sees one.
void check_legal(const ir::Graph& graph, const Target& target);

}  // namespace lowbeam::passes
