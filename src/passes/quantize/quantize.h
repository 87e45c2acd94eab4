// Post-training quantization of a float model.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/array.h"
#include "passes/quantize/split_quantizers.h"

namespace lowbeam::passes {

/// The width of the weights, and whether the activations that they multiply are quantized too.
struct Scheme {
  int bits = 8;
  bool rounds_activations = false;

  /// Parses "int8", "int4", "int8-weights" or "int4-weights". Throws for any other name.
  static Scheme named(std::string_view name);
};

/// What calibration has seen of an activation, with a number for each channel. Each range includes 0.
struct ChannelStatistics {
  std::vector<float> low;
  std::vector<float> high;
  std::vector<float> mean;
};

/// A float graph, and all the decisions about how to quantize it.
struct Quantization {
  /// It has been simplified, since a decomposed matmul hides its weight behind a broadcast.
  ir::Graph graph;
  Scheme scheme{};
  /// ONNX's runtimes take no blocks of activations, and run a convolution in integers only if its result is quantized.
  /// The same holds for TOSA, so this is set for it too.
  bool is_for_onnx = false;
  /// TOSA's processors may have no floats. So there every layer that can be is quantized statically, and a NaN that
  /// reaches a quantizer fails a check, where otherwise a mask would follow it through the layers.
  bool avoids_floats = false;
  /// The names of the weights that stay float, and of those that get 5 bits in place of 4.
  std::set<std::string> exempt{};
  std::set<std::string> sensitive{};
  /// If there are any, convolutions are quantized statically. They are keyed by the ids of `static_activations`.
  std::map<int, ChannelStatistics> statistics{};
  /// The patterns of `keep_float32`.
  std::vector<std::string> kept_modules{};

  bool keeps(ir::Value node) const;
};

/// A weight that gets quantized, and the nodes that read it.
struct QuantizedLayer {
  std::string weight;
  std::vector<ir::Value> readers;
};

/// In the order of the graph, with the exempt ones.
std::vector<QuantizedLayer> quantized_layers(const Quantization& quantization);

struct QuantizedGraph {
  /// An 8-bit weight has a `Quantize` and a `Dequantize` after it. A 4-bit weight is replaced by new weights.
  ir::Graph graph;
  /// How those are made.
  std::vector<Recipe> recipes;
  /// The new weights that come from the statistics.
  ir::Weights measured{};
};

/// Quantizes each large float weight of a matmul, a convolution or an embedding lookup, and if the scheme says so, the
/// activations that those weights multiply.
QuantizedGraph quantize(const Quantization& quantization, const ir::Weights& weights);

/// Symmetric, with one scale for all the elements along `depth`. The result is dequantized to `dtype`.
ir::Array fake_quantize_int8_weight(ir::Array weight, const ir::Axes& depth, DType dtype);

}  // namespace lowbeam::passes
