// ONNX's own operators for detection.
#pragma once

#include "writers/onnx/arithmetic.h"

namespace lowbeam::onnx {

/// Whether ONNX has an operator with this composite's meaning, and the runtime a kernel for it.
bool has_native_vision_operator(ir::Value node, const Options& options);

/// ONNX turns a box around whose sides are in the wrong order, where torchvision finds that it overlaps nothing. So
/// such a box is replaced by a point.
ir::Value collapse_inverted_boxes(passes::Rewriter& b, ir::Value node);

/// Has one call operator for each composite, which takes the tensors of its operands.
class Vision {
 public:
  Vision(Graph& graph, Sizes& sizes, Arithmetic& arithmetic) : graph_(graph), sizes_(sizes), arithmetic_(arithmetic) {}

  Id operator()(const ir::Nms& op, ir::Value node, const std::vector<Id>& in);
  Id operator()(const ir::RoiAlign& op, ir::Value node, const std::vector<Id>& in);
  Id operator()(const ir::RoiPool& op, ir::Value node, const std::vector<Id>& in);
  Id operator()(const ir::DeformConv& op, ir::Value node, const std::vector<Id>& in);

 private:
  Id unsqueezed(Id x, const std::vector<int64_t>& axes) { return graph_.node("Unsqueeze", {x, graph_.integers(axes)}); }

  Graph& graph_;
  Sizes& sizes_;
  Arithmetic& arithmetic_;
};

}  // namespace lowbeam::onnx
