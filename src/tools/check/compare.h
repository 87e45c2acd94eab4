#pragma once

#include <span>
#include <string>

#include "ir/graph.h"

namespace lowbeam::check {

/// How far one list of tensors is from another.
struct Difference {
  /// The greatest error of an element, as a share of that element's size plus the typical size in its tensor.
  /// Infinite where types, integers, NaNs or infinities differ.
  double error = 0;
  /// Which tensor has it.
  size_t tensor = 0;
  /// "element [0, 3] is 0.25, but should be 0.5"
  std::string description;
};

Difference compare(std::span<const Tensor> actual, std::span<const Tensor> expected);

/// The error that rounding ordinarily stays below, by the coarsest float in the graph.
double tolerance_of(const ir::Graph& graph);

}  // namespace lowbeam::check
