#include <algorithm>
#include <map>

#include "base/table.h"
#include "base/text.h"
#include "tools/inspect/inspection.h"

namespace lowbeam::inspect {
namespace {

std::string obstacles_table(const Inspection& inspection) {
  constexpr size_t kListed = 5;
  std::vector<ir::Obstacle> obstacles = inspection.obstacles;
  std::ranges::stable_sort(obstacles, {}, [](const ir::Obstacle& obstacle) { return obstacle.places[0].op; });
  Table rows;
  for (const auto& [places, reason] : obstacles) {
    rows.push_back({fmt::format("{}, in {}: {}", places[0].op, counted(std::ssize(places), "place"), reason)});
    std::vector<std::string> lines;
    for (const ir::Origin& place : places) {
      if (place.line.empty() || std::ranges::count(lines, place.line) != 0) continue;
      lines.push_back(place.line);
      const auto count = std::ranges::count(places, place.line, &ir::Origin::line);
      const std::string module = place.module.empty() ? "" : ", in " + place.module;
      if (lines.size() <= kListed)
        rows.push_back(
            {fmt::format("  {}{}{}", place.line, module, count > 1 ? fmt::format(" ({} times)", count) : "")});
    }
    if (lines.size() > kListed)
      rows.push_back({fmt::format("  and {} more lines, which --json lists", lines.size() - kListed)});
  }
  if (rows.empty()) return fmt::format("Nothing stands in the way of the {} target\n", inspection.target);
  return format_table(
      fmt::format("{} for the {} target", counted(std::ssize(obstacles), "obstacle"), inspection.target), rows, "<");
}

std::string signature_tables(const Inspection& inspection) {
  Table inputs;
  for (const auto& [name, type, is_unused] : inspection.inputs) {
    inputs.push_back({name, type.str(), is_unused ? "unused" : ""});
  }
  Table sizes;
  for (const Contract::Size& size : inspection.contract.sizes) sizes.push_back({size.name + ": " + size.words});
  for (const auto& [condition, origin, reason] : inspection.contract.relations) {
    sizes.push_back({fmt::format("needs {}, for {}", sym::in_words(condition), origin.str())});
  }
  Table outputs;
  for (const auto& [name, type] : inspection.outputs) {
    const std::string numbered = fmt::format("output_{}", outputs.size());
    outputs.push_back({numbered, type.str(), name == numbered ? "" : name});
  }
  return format_table("Inputs", inputs, "<<<") + format_table("Sizes", sizes, "<") +
         format_table("Outputs", outputs, "<<<");
}

std::string operators_table(const ir::Graph& imported, const ir::Graph& optimized) {
  std::map<std::string_view, std::array<int, 2>> counts;
  for (const size_t column : {0, 1}) {
    for (const ir::Value node : (column == 0 ? imported : optimized).nodes) {
      if (!node.is<ir::Input>() && !node.is<ir::Weight>()) ++counts[ir::name_of(node.op())][column];
    }
  }
  Table rows = {{"", "imported", "optimized"}};
  for (const auto& [name, count] : counts) {
    rows.push_back({std::string(name), std::to_string(count[0]), std::to_string(count[1])});
  }
  return format_table("Operators", rows, "<>>");
}

std::string layers_table(const std::vector<passes::Layer>& layers) {
  Table rows;
  for (const auto& [origin, arithmetic, reason] : layers) {
    rows.push_back(
        {origin.module.empty() ? origin.line : origin.module, origin.op, std::string(arithmetic), std::string(reason)});
  }
  return format_table(fmt::format("Layers on the CPU: {} of {} multiply integers",
                                  std::ranges::count(layers, "", &passes::Layer::reason), layers.size()),
                      rows, "<<<<");
}

std::string weights_table(const std::vector<ir::Weight>& weights) {
  constexpr size_t kListed = 5;
  int64_t elements = 0;
  int64_t bytes = 0;
  Table rows;
  for (const auto& [name, type] : weights) {
    elements += sym::product(type.shape).constant_term();
    bytes += type.size_in_bytes().constant_term();
    if (rows.size() < kListed) rows.push_back({name, type.str(), in_byte_units(type.size_in_bytes().constant_term())});
  }
  if (weights.size() > kListed)
    rows.push_back({fmt::format("and {} more, which --json lists", weights.size() - kListed)});
  return format_table(fmt::format("Weights: {}, {}, {}", counted(std::ssize(weights), "tensor"),
                                  counted(elements, "element"), in_byte_units(bytes)),
                      rows, "<<>");
}

}  // namespace

std::string Inspection::text() const {
  std::string text = obstacles_table(*this) + signature_tables(*this);
  if (costs)
    text +=
        format_table("Each call", {{"FLOPs", costs->flops.str()}, {"peak bytes, less weights", peak_bytes()}}, "<<");
  if (graph && optimized) text += operators_table(*graph, *optimized);
  return text + layers_table(layers) + weights_table(weights);
}

}  // namespace lowbeam::inspect
