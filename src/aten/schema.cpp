#include "aten/schema.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/scanner.h"
#include "base/text.h"

namespace lowbeam::aten {
namespace {

using formats::Argument;
using Kind = Argument::Kind;

/// Arguments that say where a tensor lives, not what it holds. Any operator may have them.
bool is_placement(std::string_view name) {
  return name == "device" || name == "layout" || name == "memory_format" || name == "pin_memory" ||
         name == "non_blocking";
}

bool has_named_arguments(std::string_view target) {
  return target.starts_with("aten.") || target.starts_with("quantized_decomposed.") || target.starts_with("torchao.") ||
         target.starts_with("torchvision.");
}

Argument parse_default(Scanner& in) {
  if (in.accept("None")) return {};
  if (in.accept("False")) return {Kind::kBool, 0};
  if (in.accept("True")) return {Kind::kBool, 1};
  if (in.at("'")) return {.kind = Kind::kString, .text = in.string()};
  if (in.accept("[")) {
    Argument list{Kind::kList};
    in.items_until("]", [&] { list.items.push_back(parse_default(in)); });
    return list;
  }
  const double number = in.real();
  const auto integer = static_cast<int64_t>(number);
  return static_cast<double>(integer) == number ? Argument{Kind::kInteger, integer} : Argument{Kind::kReal, 0, number};
}

std::string parse_target(Scanner& in) {
  const std::string name(in.word());
  const std::string rest = in.accept(".") ? std::string(in.word()) : "default";
  if (in.at(".")) {
    std::string path = name + "." + rest;
    while (in.accept(".")) path.append(".").append(in.word());
    return path;
  }
  const bool is_python =
      name == "_operator" || name == "math" || name == "torch" || name == "builtins" || name == "higher_order";
  return (is_python ? "" : "aten.") + name + "." + rest;
}

}  // namespace

Schema Schema::parse(std::string_view text) {
  Scanner in(text, "an operator's schema");
  Schema schema{std::string(text), {}, {}};
  do {
    schema.targets.push_back(parse_target(in));
  } while (in.accept("|"));
  in.expect("(");
  in.items_until(")", [&] {
    Parameter& parameter = schema.parameters.emplace_back(Parameter{std::string(in.word()), std::nullopt});
    if (in.accept("=")) parameter.default_value = parse_default(in);
  });
  in.expect_end();
  return schema;
}

std::vector<const Argument*> Schema::bind(const formats::Call& call, size_t skipped_at_end) const {
  constexpr int64_t kStrided = 7;
  const bool by_position = !has_named_arguments(call.target);
  std::vector<const Argument*> bound(parameters.size());
  size_t position = 0;
  for (const auto& [name, argument] : std::span(call.arguments).first(call.arguments.size() - skipped_at_end)) {
    if (argument.kind == Kind::kLayout && argument.integer != kStrided) {
      fail("sparse and mkldnn layouts are not supported");
    }
    if (is_placement(name)) continue;
    // An in-place form calls its first argument `self`, whatever the functional form calls it.
    const bool is_first = name == "self" && &argument == &call.arguments.front().second;
    const size_t index = by_position || is_first || name.empty()
                             ? position++
                             : std::ranges::find(parameters, name, &Parameter::name) - parameters.begin();
    if (index >= parameters.size()) fail("its argument {} is not supported", in_quotes(name));
    bound[index] = &argument;
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (bound[i] != nullptr) continue;
    const auto& [name, default_value] = parameters[i];
    if (!default_value) fail("its argument {} is missing", in_quotes(name));
    bound[i] = &*default_value;
  }
  return bound;
}

}  // namespace lowbeam::aten
