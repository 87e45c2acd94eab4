#pragma once

#include <map>
#include <string>

#include "formats/quantized_checkpoint.h"
#include "model/model.h"

namespace lowbeam {

/// Gives a float model the weights of a quantized checkpoint, without widening them. The model is first made with blank
/// floats in their place, which take no memory.
class QuantizedCheckpoint {
 public:
  /// `types` has those of the model's weights, by their own names.
  QuantizedCheckpoint(const GivenWeights& given, const WeightTypes& types);

  /// The given weights, with the blanks.
  const GivenWeights& floats() const { return floats_; }

  /// Throws if a quantized layer is given for one of these weights, but was not among the `types`.
  void refuse_others(const WeightNames& names) const;

  /// Replaces each blank by a `Dequantize` of the checkpoint's integers.
  void apply(Model& model) const;

 private:
  GivenWeights floats_;
  std::map<std::string, formats::QuantizedMatrix> matrices_;
};

}  // namespace lowbeam
