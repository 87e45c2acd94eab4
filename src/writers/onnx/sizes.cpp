#include "writers/onnx/sizes.h"

#include <utility>

namespace lowbeam::onnx {

Id Sizes::shape(const ir::Shape& sizes) {
  if (ir::is_static(sizes)) return graph_.integers(ir::static_sizes(sizes));
  std::vector<Id> parts;
  parts.reserve(sizes.size());
  for (const ir::Expr size : sizes) parts.push_back((*this)(size));
  return parts.size() == 1 ? parts[0] : graph_.node("Concat", parts, {{"axis", 0}});
}

Id Sizes::scalar(ir::Expr size) {
  if (size.is_constant()) return graph_.constant(Tensor::filled({DType::kI64, size.constant_term()}, {}));
  return graph_.node("Squeeze", {(*this)(size), graph_.integers({0})});
}

// A runtime that tolerates an index out of range, as OpenVINO does, fails here instead, on a shape of zeros.
Id Sizes::after_checks(Id result, const ir::Shape& sizes) {
  if (!token_) return result;
  const Id checked_shape = graph_.node("Mul", {shape(ir::padded(sizes, 1)), *token_});
  const Id checked = graph_.node("Reshape", {result, checked_shape}, {{"allowzero", 1}});
  return sizes.empty() ? graph_.node("Squeeze", {checked, graph_.integers({0})}) : checked;
}

Id Sizes::size_of_input(size_t input, size_t axis) {
  const auto start = static_cast<int64_t>(axis);
  return graph_.node("Shape", {graph_.inputs[input]}, {{"start", start}, {"end", start + 1}});
}

Id Sizes::apply(BinaryKind kind, const Id& a, const Id& b) {
  if (kind == BinaryKind::kDiv && graph_[a].data) return graph_.integer_quotient(a, b);
  if (kind == BinaryKind::kMin || kind == BinaryKind::kMax) return graph_.int64_extremum(kind, a, b);
  const Id result = graph_.node(operator_for(kind), {a, b});
  return is_comparison(kind) ? graph_.node("Cast", {result}, {{"to", element_type(DType::kI64)}}) : result;
}

void Sizes::require(const Id& condition, const ir::Origin& origin, const std::string& message) {
  const ir::Origin outer = std::exchange(graph_.origin, origin);
  const Id index = apply(BinaryKind::kSub, constant(1), condition);
  token_ =
      graph_.node("Gather", {token_ ? apply(BinaryKind::kMul, *token_, condition) : condition, index}, {}, message);
  graph_.origin = outer;
}

}  // namespace lowbeam::onnx
