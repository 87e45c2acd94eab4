#pragma once

#include <map>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::ir {

/// Works out which nodes run inside which loop. A graph is flat, with no nested regions: a node is in a loop if it
/// depends on one of the loop's `Carried` values, or on a size that is bound in the loop. So passes need not know about
/// loops, and loop invariants are hoisted by construction.
class Loops {
 public:
  static constexpr int kOutside = 0;

  /// Throws if a loop has no `Loop` node, or if a node outside a loop reads a value inside it.
  explicit Loops(const Graph& graph);

  bool empty() const { return bodies_.size() == 1; }

  /// The number of the innermost loop that contains the node, or `kOutside`.
  int home(Value node) const { return homes_[node]; }

  /// The nodes whose innermost loop is `loop`, in topological order, without the `Carried` nodes.
  const std::vector<Value>& body(int loop) const { return bodies_.at(loop); }

 private:
  PerValue<int> homes_;
  std::map<int, std::vector<Value>> bodies_;
};

/// A `Loop` node's operands are its carried values, followed by their values for the next iteration.
inline std::vector<Value> carried_by(Value loop) {
  return {loop.inputs().begin(), loop.inputs().begin() + std::ssize(loop.inputs()) / 2};
}
inline std::vector<Value> next_of(Value loop) {
  return {loop.inputs().begin() + std::ssize(loop.inputs()) / 2, loop.inputs().end()};
}

}  // namespace lowbeam::ir
