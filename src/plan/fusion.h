#pragma once

#include <vector>

#include "ir/loops.h"

namespace lowbeam::plan {

/// A fusion group: nodes that are computed in one pass over memory. Only the last node's result is stored.
///
/// A group is either a single node, or elementwise nodes of one shape together with a matmul, whose epilogue they form,
/// or with row-wise nodes (norms, softmax, rotate-half, and a reduction as the last member).
struct Group {
  /// In topological order.
  std::vector<ir::Value> members;
  /// The member that is a matmul or a convolution, if any. Its operands are never members.
  ir::Value matmul;

  ir::Value root() const { return members.back(); }
  bool works_on_rows() const;
};

/// Whether a device can fuse any elementwise epilogue into a matmul. If it cannot, each matmul is a group of its own.
enum class Epilogues : uint8_t { kNone, kAny };

/// Puts every node that computes something in exactly one group, so no node is computed twice. Inputs, weights,
/// constants, views, concats, fused quantized operands and control nodes are in no group. No group crosses a loop
/// boundary. The groups are in the order of their roots.
std::vector<Group> fuse(const ir::Graph& graph, const ir::Loops& loops, Epilogues epilogues);

}  // namespace lowbeam::plan
