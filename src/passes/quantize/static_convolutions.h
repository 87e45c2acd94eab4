// Static quantization of a convolutional network. The activations between its layers get fixed scales, so each layer
// can write bytes for the next.
#pragma once

#include <string>
#include <vector>

#include "passes/quantize/quantize.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {

/// Folds what scales and shifts the channels of a convolution, such as a batch norm, into its filters and its bias.
Value fold_into_convolution(Rewriter& b, Value node);
ir::Graph fold_into_convolutions(const ir::Graph& graph);

/// Rewrites each layer that multiplies a matrix by a weight, such as a classifier's, as a convolution of one pixel.
ir::Graph matmuls_as_convolutions(const ir::Graph& graph);

/// The convolutions that get quantized, and the name of the weight that one's filters come from.
std::vector<ir::Value> static_convolutions(const Quantization& quantization);
std::string filters_name(ir::Value convolution);

/// The activations that need statistics.
std::vector<ir::Value> static_activations(const Quantization& quantization);

/// Quantizes those convolutions and activations, and nothing else. No NaN is lost.
QuantizedGraph quantize_statically(const Quantization& quantization, const ir::Weights& weights);

}  // namespace lowbeam::passes
