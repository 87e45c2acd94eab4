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

/// How a model's quantized weights came from the float ones that it no longer has. With this, new float weights can
/// still be given by their old names.
class QuantizedWeights {
 public:
  QuantizedWeights() = default;
  /// Throws unless it fits the file's weights.
  QuantizedWeights(const formats::QuantizationRecord& record, const ir::Weights& stored);
  formats::QuantizationRecord record(const ir::Graph& graph) const;

  /// Quantizing takes one thread until this is called. No number means one for each processor.
  void use_threads(std::optional<int> threads);

  /// Quantizes each weight that the graph does, for good, and drops those that are no longer needed. `frozen` are those
  /// whose values the graph relies on.
  void quantize(ir::Graph& graph, ir::Weights& weights, const std::set<std::string>& frozen);

  /// The names of the weights that recipes take.
  std::vector<std::string> ingredients() const;

  /// Like `match_weights`, and also gives what is made from the given weights. `stored` finds the model's own.
  ir::Weights match(std::span<const NamedTensor> given, const ir::Graph& graph, const WeightNames& names,
                    UnexpectedKeys unexpected, FunctionRef<std::optional<Tensor>(const std::string&)> stored) const;

 private:
  std::vector<passes::Recipe> recipes_;
  std::set<std::string> frozen_;
  int threads_ = 1;
};

}  // namespace lowbeam
