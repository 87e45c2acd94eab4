// Finds the weights that are worth quantizing, and how each is used.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace lowbeam::passes {

/// Smaller weights stay float: quantizing them saves almost nothing, and the result is often sensitive to them.
inline constexpr int64_t kMinQuantizedElements = 4096;

struct Role {
  ir::Value weight;
  /// The axes that are summed over. Elements share a scale along these.
  ir::Axes depth{};
  /// The matmuls and ungrouped convolutions that multiply by it.
  std::vector<ir::Value> matmuls{};
  std::vector<ir::Value> lookups{};

  /// Whether it can have a scale for each group of this many elements of a sum.
  bool takes_groups(int64_t size) const;
  /// Whether it is a language model's output projection, with a row per vocabulary entry.
  bool is_output_projection() const;
};

/// The weight that a matmul or an ungrouped convolution multiplies by, if it is worth quantizing. Otherwise null.
ir::Value multiplied_weight(ir::Value node);

/// In the order of their first use.
std::vector<Role> find_roles(const ir::Graph& graph);

}  // namespace lowbeam::passes
