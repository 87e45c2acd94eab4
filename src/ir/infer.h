#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::ir {

struct Inference {
  Type type;
  /// What the sizes must satisfy for the node to make sense, less what their ranges prove.
  std::vector<Expr> conditions;
};

/// The typing rules, for builder and verifier alike. Throws if the operands can never suit the operation.
Inference infer(const Op& op, std::span<const Value> inputs);

}  // namespace lowbeam::ir
