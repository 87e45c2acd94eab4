// The parts that all file writers share.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "passes/lower/legalize.h"
#include "passes/lower/prepare_weights.h"
#include "writers/common/bounds.h"

namespace lowbeam::writers {

/// Hands out unique names.
class UniqueNames {
 public:
  /// Returns `wanted`, with a numeric suffix if it is already taken.
  std::string take(const std::string& wanted);

 private:
  std::map<std::string, int> repeats_;
};

/// A graph that is ready to write: it is legal for a target, its indices and divisors are checked, and everything that
/// depends only on weights is constant-folded.
class Program {
 public:
  Program(const ir::Graph& imported, const ir::Weights& weights, const passes::Target& target);

  /// Replaces the graph by one that reads the same weights. Nothing in it is constant-folded any more.
  void replace_graph(ir::Graph graph);

  const ir::Graph& graph() const { return graph_; }
  const Bounds& bounds() const { return bounds_; }
  /// Returns a view of the original weight where possible, so that the model is not in memory twice.
  const Tensor& weight(ir::Value node) const;
  /// The original's name if the weight only rearranges one, and otherwise "folded". Names are not unique.
  std::string weight_name(ir::Value node) const;

 private:
  Program(passes::PreparedGraph parts, const ir::Weights& weights);

  ir::Graph graph_;
  ir::Graph preparation_;
  std::vector<Tensor> prepared_;
  Bounds bounds_;
};

/// Passes the elements to `write` in row-major order, a few megabytes at a time, and releases mapped pages.
void stream_elements(const Tensor& tensor, const std::function<void(std::string_view)>& write);

/// Whether a reshape only adds or drops axes of size 1.
bool only_moves_unit_axes(ir::Value reshape);

}  // namespace lowbeam::writers
