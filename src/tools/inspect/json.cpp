#include "tools/inspect/inspection.h"

namespace lowbeam::inspect {
namespace {

JsonText named_type_json(const std::string& name, const ir::Type& type) {
  const auto size = [](sym::Expr expr) {
    return expr.is_constant() ? JsonText(expr.constant_term()) : JsonText(expr.str());
  };
  return JsonText::object()
      .set("name", name)
      .set("dtype", name_of(type.dtype))
      .set("shape", JsonText::array(type.shape, size));
}

JsonText input_json(const Inspection::Input& input) {
  return named_type_json(input.name, input.type).set("unused", input.is_unused);
}

JsonText obstacle_json(const ir::Obstacle& obstacle) {
  return JsonText::object()
      .set("operator", obstacle.places[0].op)
      .set("reason", obstacle.reason)
      .set("count", obstacle.places.size())
      .set("places", JsonText::array(obstacle.places, origin_json));
}

JsonText size_json(const Contract::Size& size) {
  return JsonText::object()
      .set("name", size.name)
      .set("min", size.range.min)
      .set("max", size.range.max == sym::kUnbounded ? JsonText() : JsonText(size.range.max))
      .set("words", size.words);
}

JsonText relation_json(const ir::Requirement& requirement) {
  return origin_json(requirement.origin).set("condition", requirement.condition.str());
}

JsonText layer_json(const passes::Layer& layer) {
  return origin_json(layer.origin).set("arithmetic", layer.arithmetic).set("reason", layer.reason);
}

}  // namespace

JsonText origin_json(const ir::Origin& origin) {
  return JsonText::object().set("operator", origin.op).set("module", origin.module).set("line", origin.line);
}

JsonText Inspection::json() const {
  const auto name_and_type = [](const auto& item) { return named_type_json(item.name, item.type); };
  return JsonText::object()
      .set("target", target)
      .set("obstacles", JsonText::array(obstacles, obstacle_json))
      .set("inputs", JsonText::array(inputs, input_json))
      .set("outputs", JsonText::array(outputs, name_and_type))
      .set("sizes", JsonText::array(contract.sizes, size_json))
      .set("relations", JsonText::array(contract.relations, relation_json))
      .set("flops", costs ? JsonText(costs->flops.str()) : JsonText())
      .set("peak_bytes", costs ? JsonText(peak_bytes()) : JsonText())
      .set("layers", JsonText::array(layers, layer_json))
      .set("weights", JsonText::array(weights, name_and_type));
}

}  // namespace lowbeam::inspect
