// QONNX's `Quant` and `BipolarQuant`, which take and give floats, and so stand for integers of any width.
#pragma once

#include "base/function_ref.h"
#include "passes/rewrite.h"
#include "writers/onnx/graph.h"

namespace lowbeam::onnx {

/// Whether this `FakeQuantize` is a sign, or has the range of some number of bits.
bool has_quant_node(ir::Value node);

/// Rewrites a `FakeQuantize` with another range as a clamp, and one with the next range that QONNX has.
ir::Value widen_quantizer_range(passes::Rewriter& b, ir::Value node);

/// Rewrites a `Dequantize`, with its `Quantize` if it has one, as a `FakeQuantize`.
ir::Value as_fake_quantizer(passes::Rewriter& b, ir::Value node);

/// qonnx's clean-up renames only one of a node's uses of a tensor. So each further use goes through an `Identity`.
void separate_repeated_operands(Graph& graph);

Id add_quant_node(Graph& graph, const ir::FakeQuantize& op, Id x, Id scale, FunctionRef<Id()> zero);

}  // namespace lowbeam::onnx
