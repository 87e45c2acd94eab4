// Applies the `quantize` option to a float model.
#pragma once

#include <string>
#include <vector>

#include "model/model.h"
#include "model/targets.h"
#include "passes/quantize/quantize.h"

namespace lowbeam {

/// Quantizes the model, calibrating it if the options have calls for that. Returns what was decided.
passes::Quantization quantize_model(Model& model, const CompileOptions& options, const Target& target);

/// Exempts the weights that these modules read. The patterns are those of `keep_float32`.
void exempt_modules(passes::Quantization& quantization, const std::vector<std::string>& patterns);

/// The model that `quantization` makes of `floats`, if it differs from that which made `quantized` only in exempting
/// more weights. No weight is rounded again.
Model partly_quantized(const Model& floats, const Model& quantized, const passes::Quantization& quantization);

}  // namespace lowbeam
