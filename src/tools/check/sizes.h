#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "sym/bindings.h"

namespace lowbeam::check {

/// The most that one call may take.
struct Budget {
  int64_t bytes = int64_t{1} << 30;
  int64_t flops = int64_t{1} << 36;
};

/// The example's sizes, 1, odd sizes, and the ends of each range, as far as the budget and the graph's requirements
/// allow. The cheapest come first.
std::vector<sym::Bindings> choose_sizes(const ir::Graph& graph, const sym::Bindings& example, Budget budget);

/// "batch = 2, length = 16"
std::string describe(const ir::Graph& graph, const sym::Bindings& sizes);

/// The examples, cut or repeated to fit, so that token ids stay ids and masks stay masks. With none, zeros.
std::vector<Tensor> resized(const ir::Graph& graph, std::span<const Tensor> examples, const sym::Bindings& sizes);

}  // namespace lowbeam::check
