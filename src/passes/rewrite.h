#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/builder.h"

namespace lowbeam::passes {

using ir::Value;

/// Builds the graph that a rewrite produces.
class Rewriter : public ir::Builder {
 public:
  /// Whether the current node is the value's only user. Use it to decide whether a rewrite pays, but a rewrite
  /// must be correct either way.
  bool is_sole_use(Value value) const {
    return static_cast<size_t>(value.id()) >= uses_.size() || uses_[value.id()] <= 1;
  }

  void add_uses(Value value, int count);

 private:
  std::vector<int> uses_;
};

/// Returns a replacement of the node's type, or a null value if the rule does not apply. The node's operands are
/// already rewritten, and the nodes that the rule builds inherit its origin.
using Rule = std::function<Value(Rewriter&, Value node)>;

/// Applies the rules until none fires.
ir::Graph rewrite(const ir::Graph& graph, std::span<const Rule> rules);

/// Applies the rules to each node once, so a replacement may contain the node that it replaces.
ir::Graph rewrite_once(ir::Graph graph, std::span<const Rule> rules);

/// Copies the graph's size requirements into the builder.
void copy_requirements(const ir::Graph& graph, ir::Builder& builder);

}  // namespace lowbeam::passes
