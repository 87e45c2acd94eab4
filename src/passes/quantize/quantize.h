// Post-training quantization of a float model. It needs only the weights, and no calibration data.
#pragma once

#include <string_view>

#include "ir/graph.h"

namespace lowbeam::passes {

enum class Scheme : uint8_t { kInt8, kInt8Weights, kInt4Weights };

/// Parses "int8", "int8-weights" or "int4-weights". Throws for any other name.
Scheme scheme_named(std::string_view name);

/// Smaller weights stay float: quantizing them saves almost nothing, and the result is often sensitive to them.
inline constexpr int64_t kMinQuantizedElements = 4096;

/// Inserts a `Quantize` and a `Dequantize` after each large float weight of a matmul, a convolution or an embedding
/// lookup. `kInt8` also quantizes the activations that those weights multiply, dynamically, per token or per image.
ir::Graph quantize(const ir::Graph& graph, Scheme scheme);

}  // namespace lowbeam::passes
