#pragma once

#include <map>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::ir {

/// Which nodes run inside which loop. A graph is flat: a node is in a loop if it depends on one of that loop's
/// `Carried` values, or on a size that is bound there. So passes need not know of loops, and whatever does not
/// change from turn to turn is computed before the loop.
class Loops {
 public:
  static constexpr int kOutside = 0;

  /// Throws if a loop is not closed, or if something outside reads what is inside.
  explicit Loops(const Graph& graph);

  bool empty() const { return bodies_.size() == 1; }

  /// The number of the innermost loop that the node is in.
  int home(Value node) const { return homes_[node]; }

  /// The nodes with this home, each after its operands, less the carried values.
  const std::vector<Value>& body(int loop) const { return bodies_.at(loop); }

 private:
  PerValue<int> homes_;
  std::map<int, std::vector<Value>> bodies_;
};

/// The two halves of a `Loop` node's operands.
inline std::vector<Value> carried_by(Value loop) {
  return {loop.inputs().begin(), loop.inputs().begin() + std::ssize(loop.inputs()) / 2};
}
inline std::vector<Value> next_of(Value loop) {
  return {loop.inputs().begin() + std::ssize(loop.inputs()) / 2, loop.inputs().end()};
}

}  // namespace lowbeam::ir
