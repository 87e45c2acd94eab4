// What the targets that write a file have in common.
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

/// Hands out names, each once.
class UniqueNames {
 public:
  /// `wanted`, or, if that is taken, `wanted` with a number.
  std::string take(const std::string& wanted);

 private:
  std::map<std::string, int> repeats_;
};

/// A graph that is legal for a target, with its indices and divisors checked, and whatever depends on weights alone
/// worked out.
class Program {
 public:
  Program(const ir::Graph& imported, const ir::Weights& weights, const passes::Target& target);

  const ir::Graph& graph() const { return graph_; }
  const Bounds& bounds() const { return bounds_; }
  /// A view of the original wherever that is possible, so a model is not in memory twice.
  const Tensor& weight(ir::Value node) const;
  /// That of the original if the weight is one, however rearranged. Several may have the same.
  std::string weight_name(ir::Value node) const;

 private:
  Program(passes::PreparedGraph parts, const ir::Weights& weights);

  ir::Graph graph_;
  ir::Graph preparation_;
  std::vector<Tensor> prepared_;
  Bounds bounds_;
};

/// Passes the elements to `write` in row-major order, a few megabytes at a time, and gives mapped pages back.
void stream_elements(const Tensor& tensor, const std::function<void(std::string_view)>& write);

/// Whether a reshape only adds or drops axes of size 1.
bool only_moves_unit_axes(ir::Value reshape);

}  // namespace lowbeam::writers
