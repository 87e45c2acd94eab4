#include <fmt/core.h>

#include "base/text.h"
#include "ir/text.h"

namespace lowbeam::ir {
namespace {

template <class Attribute>
std::string attribute_text(const Attribute& attribute) {
  if constexpr (OneOf<Attribute, std::string>) {
    return json_string(attribute);
  } else if constexpr (OneOf<Attribute, Expr, Scalar>) {
    return attribute.str();
  } else if constexpr (OneOf<Attribute, Axes>) {
    return bracketed(attribute);
  } else if constexpr (NamedKind<Attribute>) {
    return std::string(lowbeam::name_of(attribute));
  } else {
    return fmt::format("{}", attribute);
  }
}

void append_attributes(const Op& op, std::vector<std::string>& arguments) {
  const auto* input = std::get_if<Input>(&op);
  const auto append = [&]<class Attribute>(std::string_view name, const Attribute& attribute) {
    if (input != nullptr && !input->written && name != "name") return;
    if constexpr (!OneOf<Attribute, Type, Shape, DType, UnaryKind, BinaryKind>) {  // the line already says these
      arguments.push_back(fmt::format("{}={}", name, attribute_text(attribute)));
    }
  };
  std::visit([&](const auto& held) { held.fields(held, append); }, op);
}

std::string bound_text(int64_t bound) {
  return bound == sym::kUnbounded ? "inf" : bound == -sym::kUnbounded ? "-inf" : std::to_string(bound);
}

std::string origin_text(const Origin& origin) {
  if (origin == Origin{}) return "";
  return fmt::format(" from({}, {}, {})", json_string(origin.op), json_string(origin.module), json_string(origin.line));
}

}  // namespace

std::string print(const Graph& graph) {
  std::vector<const sym::Atom*> symbols = symbols_of(graph);
  for (const Value node : graph.nodes) {
    if (node.is<BindSize>()) symbols.push_back(node.as<BindSize>()->symbol.as_atom());
  }
  std::string text;
  for (const sym::Atom* symbol : symbols) {
    text += fmt::format("size {} in [{}, {}]\n", symbol->text, bound_text(symbol->range.min),
                        bound_text(symbol->range.max));
  }
  for (const Requirement& requirement : graph.requirements) {
    text += fmt::format("require({}{}){}\n", requirement.condition.str(),
                        requirement.reason.empty() ? "" : ", " + json_string(requirement.reason),
                        origin_text(requirement.origin));
  }
  PerValue<int> numbers(graph);
  const auto label = [&](Value value) { return fmt::format("%{}", numbers[value]); };
  int count = 0;
  for (const Value node : graph.nodes) {
    numbers[node] = count++;
    std::vector<std::string> arguments;
    for (const Value input : node.inputs()) arguments.push_back(label(input));
    append_attributes(node.op(), arguments);
    text += fmt::format("{}: {} = {}({}){}\n", label(node), node.type().str(), name_of(node.op()),
                        join(arguments, std::identity()), origin_text(node.origin()));
  }
  return text + fmt::format("return({})\n", join(graph.outputs, label));
}

}  // namespace lowbeam::ir
