#pragma once

#include <set>
#include <string>

#include "ir/graph.h"

namespace lowbeam::passes {

struct RaisedQuantizers {
  ir::Graph graph;
  /// The weights whose current values are baked into the graph: clamp limits and zero points.
  std::set<std::string> frozen;
};

/// What quantizers that are written as arithmetic become.
enum class QuantizerForm : uint8_t {
  /// A `Quantize` and a `Dequantize`, if the integers fit a byte.
  kIntegers,
  /// A `FakeQuantize`, at any width and with any rounding.
  kFloats,
};

/// Recognises fake quantization written as arithmetic, as in Brevitas, and int32 matmuls of 8-bit operands. It also
/// casts each zero point to the dtype of its integers where that is lossless. Other graphs are left unchanged.
RaisedQuantizers raise_quantizers(const ir::Graph& graph, const ir::Weights& weights, QuantizerForm form);

}  // namespace lowbeam::passes
