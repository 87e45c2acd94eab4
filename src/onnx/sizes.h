#pragma once

#include "emit/size_emitter.h"
#include "onnx/graph.h"

namespace lowbeam::onnx {

/// A size is an int64 tensor of shape [1], which is what shapes are joined from.
class Sizes : public emit::SizeEmitter<Id> {
 public:
  Sizes(const ir::Graph& source, Graph& graph) : SizeEmitter(source), graph_(graph) {}

  Id shape(const ir::Shape& sizes) {
    if (ir::is_static(sizes)) return graph_.integers(ir::static_sizes(sizes));
    std::vector<Id> parts;
    parts.reserve(sizes.size());
    for (const ir::Expr size : sizes) parts.push_back((*this)(size));
    return parts.size() == 1 ? parts[0] : graph_.node("Concat", parts, {{"axis", 0}});
  }

  Id scalar(ir::Expr size) {
    if (size.is_constant()) return graph_.constant(Tensor::filled({DType::kI64, size.constant_term()}, {}));
    return graph_.node("Squeeze", {(*this)(size), graph_.integers({0})});
  }

 private:
  Id constant(int64_t value) override { return graph_.integers({value}); }

  Id size_of_input(size_t input, size_t axis) override {
    const auto start = static_cast<int64_t>(axis);
    return graph_.node("Shape", {graph_.inputs[input]}, {{"start", start}, {"end", start + 1}});
  }

  Id apply(BinaryKind kind, const Id& a, const Id& b) override {
    if (kind == BinaryKind::kDiv && graph_[a].data) return graph_.integer_quotient(a, b);
    const Id result = graph_.node(operator_for(kind), {a, b});
    return is_comparison(kind) ? graph_.node("Cast", {result}, {{"to", element_type(DType::kI64)}}) : result;
  }

  Graph& graph_;
};

}  // namespace lowbeam::onnx
