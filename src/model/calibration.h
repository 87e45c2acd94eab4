// Runs a float model on the user's own calls, to see what quantizing has to preserve.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/model.h"
#include "passes/quantize/quantize.h"

namespace lowbeam {

class Calibration {
 public:
  /// `graph` is the model's, or computes the same.
  Calibration(const Model& model, ir::Graph graph, const CompileOptions& options);

  /// Keyed by the activations' ids. Their second axis is the channels.
  std::map<int, passes::ChannelStatistics> statistics_of(const std::vector<ir::Value>& activations) const;

  /// For each weight that `moments_for` knows, how large its rounding errors are beside its results, in the square and
  /// up to a common factor. That is large where a layer's terms mostly cancel.
  std::map<std::string, double> relative_noise() const;

  /// The sum of x x^T over all the rows x that the weight multiplies. There is none for a weight that is used only in
  /// loops, or in parts. Asking in the order of the graph is quickest.
  std::optional<Tensor> moments_for(const std::string& weight);

 private:
  using Measure = FunctionRef<ir::Array(ir::Array)>;

  /// Calls `take` with the index of each value and its measure, for each of the first calls.
  void observe(const std::vector<ir::Value>& values, Measure measure, size_t calls,
               FunctionRef<void(size_t, const Tensor&)> take) const;
  void measure_moments_from(size_t first);

  ir::Graph graph_;
  ir::Weights weights_;
  const CompileOptions& options_;
  Calls calls_;
  /// The weights that can be rounded in groups, with their matmuls.
  std::vector<std::pair<std::string, std::vector<ir::Value>>> layers_;
  /// Those of the layers that were measured last, by the operand's id.
  std::map<int, Tensor> moments_;
};

}  // namespace lowbeam
