// Static quantization of a convolutional network. The activations between its layers get fixed scales, so each layer
// can write bytes for the next.
#pragma once

#include <string>
#include <vector>

#include "passes/quantize/quantize.h"

namespace lowbeam::passes {

/// Folds what scales and shifts the channels of a convolution, such as a batch norm, into its filters and its bias.
ir::Graph fold_into_convolutions(const ir::Graph& graph);

/// The convolutions that get quantized, and the name of the weight that one's filters come from.
std::vector<ir::Value> static_convolutions(const ir::Graph& graph);
std::string filters_name(ir::Value convolution);

/// The activations that need statistics.
std::vector<ir::Value> static_activations(const Quantization& quantization);

/// Quantizes those convolutions and activations, and nothing else. A NaN still reaches the results that it would have.
QuantizedGraph quantize_statically(const Quantization& quantization, const ir::Weights& weights);

}  // namespace lowbeam::passes
