#include "base/text.h"
#include "tools/inspect/inspection.h"

namespace lowbeam::inspect {
namespace {

std::string list_of(const auto& items, const auto& describe) { return "[" + join(items, describe, ",") + "]"; }

std::string type_members(const ir::Type& type) {
  const auto size = [](sym::Expr expr) { return expr.is_constant() ? expr.str() : json_string(expr.str()); };
  return fmt::format(R"("dtype":"{}","shape":{})", name_of(type.dtype), list_of(type.shape, size));
}

std::string obstacle_json(const ir::Obstacle& obstacle) {
  return fmt::format(R"({{"operator":{},"reason":{},"count":{},"places":{}}})", json_string(obstacle.places[0].op),
                     json_string(obstacle.reason), obstacle.places.size(),
                     list_of(obstacle.places, [](const ir::Origin& place) { return "{" + json_members(place) + "}"; }));
}

std::string size_json(const Contract::Size& size) {
  return fmt::format(R"({{"name":{},"min":{},"max":{},"words":{}}})", json_string(size.name), size.range.min,
                     size.range.max == sym::kUnbounded ? "null" : std::to_string(size.range.max),
                     json_string(size.words));
}

std::string relation_json(const ir::Requirement& requirement) {
  return fmt::format(R"({{"condition":{},{}}})", json_string(requirement.condition.str()),
                     json_members(requirement.origin));
}

std::string layer_json(const passes::Layer& layer) {
  return fmt::format(R"({{{},"arithmetic":"{}","reason":{}}})", json_members(layer.origin), layer.arithmetic,
                     json_string(layer.reason));
}

}  // namespace

std::string json_members(const ir::Origin& origin) {
  return fmt::format(R"("operator":{},"module":{},"line":{})", json_string(origin.op), json_string(origin.module),
                     json_string(origin.line));
}

std::string Inspection::json() const {
  const auto input_json = [](const Input& input) {
    return fmt::format(R"({{"name":{},{},"unused":{}}})", json_string(input.name), type_members(input.type),
                       input.is_unused);
  };
  const auto output_json = [](ir::Value output) { return "{" + type_members(output.type()) + "}"; };
  const auto weight_json = [](const ir::Weight& weight) {
    return fmt::format(R"({{"name":{},{}}})", json_string(weight.name), type_members(weight.type));
  };
  return fmt::format(
      R"({{"target":{},"obstacles":{},"inputs":{},"outputs":{},"sizes":{},"relations":{},"flops":{},"peak_bytes":{},)"
      R"("layers":{},"weights":{}}})",
      json_string(target), list_of(obstacles, obstacle_json), list_of(inputs, input_json),
      list_of(outputs, output_json), list_of(contract.sizes, size_json), list_of(contract.relations, relation_json),
      costs ? json_string(costs->flops.str()) : "null", costs ? json_string(peak_bytes()) : "null",
      list_of(layers, layer_json), list_of(weights, weight_json));
}

}  // namespace lowbeam::inspect
