// Quantization of a float model, from its weights alone.
#pragma once

#include <string_view>

#include "ir/graph.h"

namespace lowbeam::passes {

enum class Scheme : uint8_t { kInt8, kInt8Weights, kInt4Weights };

/// "int8", "int8-weights" or "int4-weights". Throws at any other.
Scheme scheme_named(std::string_view name);

/// A weight with fewer elements stays float: it would save next to nothing, and often decides the answer.
inline constexpr int64_t kMinQuantizedElements = 4096;

/// Puts a `Quantize` and a `Dequantize` on each large float weight that is multiplied, or whose rows an input looks
/// up. For `kInt8` it does the same to what those weights multiply, with a scale for each token or image.
ir::Graph quantize(const ir::Graph& graph, Scheme scheme);

}  // namespace lowbeam::passes
