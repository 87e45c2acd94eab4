#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/builder.h"

namespace lowbeam::passes {

using ir::Value;

/// The builder of the graph that a rewrite is making.
class Rewriter : public ir::Builder {
 public:
  /// Whether nothing but the node at hand needs this value. It says whether a rewrite pays, never whether it is right.
  bool is_sole_use(Value value) const {
    return static_cast<size_t>(value.id()) >= uses_.size() || uses_[value.id()] <= 1;
  }

  void add_uses(Value value, int count);

 private:
  std::vector<int> uses_;
};

/// Gives a value of the node's type to take its place, or a null value. The node's operands are rewritten already,
/// and what the rule builds inherits the node's origin.
using Rule = std::function<Value(Rewriter&, Value node)>;

/// Applies the rules until none fires.
ir::Graph rewrite(const ir::Graph& graph, std::span<const Rule> rules);

/// Offers each node to the rules once, so they may keep it as part of its own replacement.
ir::Graph rewrite_once(ir::Graph graph, std::span<const Rule> rules);

/// A builder's copy of the graph's requirements.
void copy_requirements(const ir::Graph& graph, ir::Builder& builder);

}  // namespace lowbeam::passes
