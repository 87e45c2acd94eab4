// ONNX's own operators for the composites of `ir/ops/high_level.h`, and for a mixture of experts.
#pragma once

#include "base/function_ref.h"
#include "ir/array.h"
#include "writers/onnx/arithmetic.h"

namespace lowbeam::onnx {

/// Whether ONNX has an operator with this composite's meaning, and the runtime a kernel that is as accurate.
bool has_native_layer(ir::Value node, const Options& options);

/// Whether the layer's dtype, its size and the options allow a node of ONNX's own.
bool has_kernel_for_layer(ir::Value node, const Options& options);

/// Rewrites a recurrent layer with its gates in ONNX's order, and a group norm as an instance norm of its groups.
ir::Value fit_layer(passes::Rewriter& b, ir::Value node, const Options& options);

/// ONNX Runtime's `GridSample` converts coordinates to int32, so those that are huge or NaN are replaced beforehand.
ir::Value bound_grid(passes::Rewriter& b, ir::Value node, const Options& options);

/// Its recurrent layers abort at an empty batch, and its `GroupNormalization` fails. So such a batch gets one item.
ir::Value pad_empty_batch(passes::Rewriter& b, ir::Value node);

/// ONNX Runtime's recurrent layers clamp their gates, which turns a NaN into a number.
ir::Value keep_nan_in_sequences(passes::Rewriter& b, ir::Value node, const Options& options);

/// [N, C, spatial...] as [N, groups, elements].
ir::Array rows_of_groups(ir::Array x, ir::Expr groups);

/// Has one call operator for each composite, which takes the tensors of its operands.
class Layers {
 public:
  Layers(Graph& graph, Sizes& sizes, Arithmetic& arithmetic) : graph_(graph), sizes_(sizes), arithmetic_(arithmetic) {}

  Id operator()(const ir::Resize& op, ir::Value node, const std::vector<Id>& in);
  Id operator()(const ir::GridSample& op, ir::Value node, const std::vector<Id>& in);
  Id operator()(const ir::ConvTranspose& op, ir::Value node, const std::vector<Id>& in);
  Id operator()(const ir::GroupNorm& op, ir::Value node, std::vector<Id> in);
  Id operator()(const ir::Recurrent& op, ir::Value node, std::vector<Id> in);
  Id operator()(const ir::Dft& op, ir::Value node, const std::vector<Id>& in);

  /// A `GroupedMatMul`, as one matmul for each group's own rows. `matrix` gives the weight of a group.
  Id multiply_groups(ir::Value node, Id rows, Id ends, FunctionRef<Id(int64_t)> matrix);

 private:
  Id reshaped(Id x, const ir::Shape& shape) {
    return graph_.node("Reshape", {x, sizes_.shape(shape)}, {{"allowzero", 1}});
  }

  Graph& graph_;
  Sizes& sizes_;
  Arithmetic& arithmetic_;
};

}  // namespace lowbeam::onnx
