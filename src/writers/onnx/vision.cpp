#include "writers/onnx/vision.h"

#include "ir/array.h"

namespace lowbeam::onnx {

using ir::Value;

bool has_native_vision_operator(Value node, const Options& options) {
  if (node.input().dtype() != DType::kF32) return false;
  const bool is_onnx_runtime = options.runtime == Runtime::kOnnxRuntime;
  if (const auto* nms = node.as<ir::Nms>()) {
    return nms->threshold >= 0 && nms->threshold <= 1 && (is_onnx_runtime || node.inputs().size() == 1);
  }
  if (node.is<ir::DeformConv>()) return options.opset >= 19;
  return node.is<ir::RoiAlign>() || (node.is<ir::RoiPool>() && is_onnx_runtime);
}

Value collapse_inverted_boxes(passes::Rewriter& b, Value node) {
  if (!node.is<ir::Nms>() || node.as<ir::Nms>()->threshold < 0) return {};
  std::vector<Value> inputs = node.inputs();
  const ir::Array boxes(b, inputs[0]);
  inputs[0] = where((boxes.slice(1, 0, 2) < boxes.slice(1, 2, 2)).min({1}), boxes, 0);
  return b.emit(node.op(), inputs);
}

// The boxes are in order already, so their scores count down to 1. ONNX scores each box in every class, and outside its
// own group a box gets 0, which is below the least score that counts.
Id Vision::operator()(const ir::Nms& op, Value node, const std::vector<Id>& in) {
  const auto real = [&](double number) { return arithmetic_.scalar({DType::kF32, number}); };
  const Id ranks = graph_.node("Range", {sizes_.scalar(node.size(0)), sizes_.scalar(0), sizes_.scalar(-1)});
  Id scores = unsqueezed(arithmetic_.cast(ranks, DType::kI64, DType::kF32), {0, 1});
  if (in.size() > 1) {
    const Id is_member = graph_.node("Equal", {unsqueezed(graph_.node("Unique", {in[1]}), {1}), in[1]});
    scores = graph_.node("Where", {is_member, scores, real(0)});
  }
  const Id selected =
      graph_.node("NonMaxSuppression", {unsqueezed(in[0], {0}), scores, sizes_(node.size(0)),
                                        unsqueezed(real(op.threshold), {0}), unsqueezed(real(0.5), {0})});
  const Id kept = graph_.node("Gather", {selected, sizes_.scalar(2)}, {{"axis", 1}});
  const Id none = arithmetic_.expanded(sizes_.scalar(-1), DType::kI64, node.shape());
  return graph_.node("GreaterOrEqual", {graph_.node("ScatterElements", {none, kept, kept}), sizes_.scalar(0)});
}

Id Vision::operator()(const ir::RoiAlign& op, Value /*node*/, const std::vector<Id>& in) {
  return graph_.node("RoiAlign", {in[0], in[2], in[1]},
                     {{"output_height", op.bins.rows},
                      {"output_width", op.bins.columns},
                      {"spatial_scale", static_cast<float>(op.bins.scale)},
                      {"sampling_ratio", op.samples},
                      {"coordinate_transformation_mode", op.aligned ? "half_pixel" : "output_half_pixel"}});
}

Id Vision::operator()(const ir::RoiPool& op, Value /*node*/, const std::vector<Id>& in) {
  const Id images = unsqueezed(arithmetic_.cast(in[1], DType::kI64, DType::kF32), {1});
  return graph_.node("MaxRoiPool", {in[0], graph_.node("Concat", {images, in[2]}, {{"axis", 1}})},
                     {{"pooled_shape", std::vector<int64_t>{op.bins.rows, op.bins.columns}},
                      {"spatial_scale", static_cast<float>(op.bins.scale)}});
}

Id Vision::operator()(const ir::DeformConv& op, Value /*node*/, const std::vector<Id>& in) {
  std::vector<Attribute> attributes = sliding_attributes(op.convolution.window, 0);
  attributes.insert(attributes.end(), {{"group", op.convolution.groups}, {"offset_group", op.offset_groups}});
  std::vector<Id> operands = in;
  std::swap(operands[2], operands[3]);
  return graph_.node("DeformConv", operands, attributes);
}

}  // namespace lowbeam::onnx
