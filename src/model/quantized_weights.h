#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "formats/engine_file.h"
#include "model/given_weights.h"
#include "passes/quantize/split_quantizers.h"

namespace lowbeam {

/// How a model's quantized weights were computed from the float weights, which it no longer has. With this record, new
/// float weights can still be given under their old names.
class QuantizedWeights {
 public:
  QuantizedWeights() = default;
  /// Throws unless the record fits the file's weights.
  QuantizedWeights(const formats::QuantizationRecord& record, const ir::Weights& stored);
  formats::QuantizationRecord record(const ir::Graph& graph) const;

  /// Quantizing uses one thread until this is called, and never more threads than there are processors.
  void use_threads(int threads);

  /// Runs a recipe on `weights`, and adds its results to them. `moments` are as for `cpu::round_in_groups`.
  void add(passes::Recipe recipe, const std::optional<Tensor>& moments, ir::Weights& weights);
  /// Makes `match` refuse new values for these float weights, since their quantization cannot be repeated.
  void seal(const std::set<std::string>& names) { sealed_.insert(names.begin(), names.end()); }

  /// Folds each quantization of a weight out of the graph, and drops the weights that are no longer needed. `frozen`
  /// names the weights whose values the graph relies on.
  void quantize(ir::Graph& graph, ir::Weights& weights, const std::set<std::string>& frozen);

  /// The names of the weights that quantized weights are, or were, computed from.
  std::vector<std::string> source_names() const;

  /// Like `match_weights`, and also requantizes what depends on the given weights. `stored` finds the model's own.
  ir::Weights match(std::span<const NamedTensor> given, const ir::Graph& graph, const WeightNames& names,
                    UnexpectedKeys unexpected, FunctionRef<std::optional<Tensor>(const std::string&)> stored) const;

 private:
  std::vector<passes::Recipe> recipes_;
  std::set<std::string> frozen_;
  std::set<std::string> sealed_;
  int threads_ = 1;
};

}  // namespace lowbeam
