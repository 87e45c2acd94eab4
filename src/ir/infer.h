#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::ir {

struct Inference {
  Type type;
  /// The conditions on sizes that the node needs, except those that the symbols' ranges already prove.
  std::vector<Expr> conditions;
};

/// Type and shape inference, shared by the builder and the verifier. Throws if the operands are invalid at all sizes.
Inference infer(const Op& op, std::span<const Value> inputs);

}  // namespace lowbeam::ir
