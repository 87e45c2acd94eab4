#include "writers/mlir/generic_function.h"

#include <fmt/core.h>

#include <utility>

#include "base/text.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir {
namespace {

std::string names(const Ssas& values) { return join(values, std::mem_fn(&Ssa::name)); }
std::string spellings(const Ssas& values) { return join(values, std::mem_fn(&Ssa::spelling)); }

std::string declarations(const Ssas& values) {
  return join(values, [](const Ssa& value) { return value.name + ": " + value.spelling; });
}

}  // namespace

std::vector<ir::Type> types_of(const Ssas& values) {
  std::vector<ir::Type> types;
  types.reserve(values.size());
  for (const Ssa& value : values) types.push_back(value.type);
  return types;
}

Ssa GenericFunction::argument(const std::string& name, const ir::Type& type) {
  arguments_.push_back({"%" + argument_names_.take(identifier(name)), type, spell(type)});
  return arguments_.back();
}

std::string GenericFunction::text_of(std::string_view name, const Ssas& operands, const std::string& result_types,
                                     const std::string& attributes, const std::vector<std::string>& regions) const {
  return fmt::format("\"{}.{}\"({}){}{} : ({}) -> {}", dialect_.name, name, names(operands),
                     regions.empty() ? "" : " (" + join(regions, std::identity()) + ")",
                     attributes.empty() ? "" : " {" + attributes + "}", spellings(operands), result_types);
}

void GenericFunction::append(const std::string& statement) { text_ += indent_ + statement + location(origin) + "\n"; }

Ssa GenericFunction::op(std::string_view name, const Ssas& operands, const ir::Type& result,
                        const std::string& attributes, const std::string& spelling) {
  const std::string type = spelling.empty() ? spell(result) : spelling;
  const auto [entry, is_new] = visible_.try_emplace(text_of(name, operands, type, attributes, {}));
  if (is_new) {
    entry->second = new_value(result);
    append(entry->second.name + " = " + entry->first);
  }
  return {entry->second.name, result, type};
}

Ssas GenericFunction::compound(std::string_view name, const Ssas& operands, const std::vector<ir::Type>& results,
                               const std::string& attributes, const std::vector<std::string>& regions) {
  Ssas values;
  for (const ir::Type& type : results) values.push_back(new_value(type));
  append((values.empty() ? "" : names(values) + " = ") +
         text_of(name, operands, "(" + spellings(values) + ")", attributes, regions));
  return values;
}

std::string GenericFunction::region(const std::vector<ir::Type>& arguments, const Body& body) {
  Ssas values;
  for (const ir::Type& type : arguments) values.push_back(new_value(type));
  std::string outer_text = std::exchange(text_, fmt::format("{{\n{}^bb0({}):\n", indent_, declarations(values)));
  // Starting afresh repeats a few constants, which costs less than a copy of all that is visible.
  auto outer_visible = std::exchange(visible_, {});
  const std::string outer_indent = std::exchange(indent_, indent_ + "  ");
  compound(dialect_.terminator, body(values), {}, "");
  indent_ = outer_indent;
  visible_ = std::move(outer_visible);
  return std::exchange(text_, std::move(outer_text)) + indent_ + "}";
}

std::string GenericFunction::finish(const Ssas& results) const {
  const std::string returned = results.empty() ? "" : fmt::format(" {} : {}", names(results), spellings(results));
  return fmt::format("  func.func @main({}) -> ({}) {{\n{}    return{}\n  }}\n", declarations(arguments_),
                     spellings(results), text_, returned);
}

}  // namespace lowbeam::mlir
