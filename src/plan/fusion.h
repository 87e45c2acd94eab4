#pragma once

#include <vector>

#include "ir/loops.h"

namespace lowbeam::plan {

/// Nodes that are computed in one pass over memory. Only the last one's result is stored.
///
/// A group is a single node, or elementwise nodes of one shape together with one of these: a product, whose epilogue
/// they are; or nodes that work on whole rows (norms, softmax, turns, and a reduction as the last).
struct Group {
  /// Each after its operands.
  std::vector<ir::Value> members;
  /// The member that is a matmul or a convolution, if any. Its operands are never members.
  ir::Value matmul;

  ir::Value root() const { return members.back(); }
  bool works_on_rows() const;
};

/// Whether a device's products can apply any elementwise nodes to their results. If not, each is a group of its own.
enum class Epilogues : uint8_t { kNone, kAny };

/// Every node that computes something is in exactly one group: not so inputs, weights, constants, views, concats,
/// quantized factors and control nodes. No group crosses the edge of a loop.
/// No node is computed twice. The groups come in the order of their roots.
std::vector<Group> fuse(const ir::Graph& graph, const ir::Loops& loops, Epilogues epilogues);

}  // namespace lowbeam::plan
