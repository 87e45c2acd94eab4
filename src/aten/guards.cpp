#include "aten/guards.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/json.h"
#include "sym/parse.h"

namespace lowbeam::aten {
namespace {

using formats::Json;

/// The keys of a pytree node's children: the names in its context if it has one per child, and otherwise their indices.
std::vector<std::string> keys_of(Json spec) {
  std::vector<std::string> keys(spec["children_spec"].items().size());
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = std::to_string(i);
  const std::string context = spec["context"].is_string() ? spec["context"].string() : "";
  if (!context.starts_with("[\"")) return keys;
  const formats::JsonDocument document(context, "a pytree context");
  const std::vector<Json> named = document.root().items();
  for (size_t i = 0; i < keys.size() && named.size() == keys.size(); ++i) {
    if (named[i].is_string()) keys[i] = named[i].string();
  }
  return keys;
}

void collect_paths(Json spec, const std::vector<std::string>& keys, const std::string& prefix,
                   std::vector<std::string>& paths) {
  const std::vector<Json> children = spec["children_spec"].items();
  for (size_t i = 0; i < children.size(); ++i) {
    const std::string path = prefix + (i < keys.size() ? keys[i] : "");
    limits::kNameLength.check(std::ssize(path), "the path to an input");
    if (children[i]["type"].is_null()) paths.push_back(path);
    collect_paths(children[i], keys_of(children[i]), path + "_", paths);
  }
}

std::vector<std::string> leaf_paths(const formats::ExportedProgram& program) {
  const formats::JsonDocument document(program.input_spec, "the input spec");
  const std::vector<Json> versioned = document.root().items();
  const std::vector<Json> parts = versioned.empty() ? versioned : versioned.back()["children_spec"].items();
  if (parts.size() != 2) fail("the input spec does not describe (args, kwargs)");
  std::vector<std::string> paths;
  collect_paths(parts[0], program.parameter_names, "", paths);
  collect_paths(parts[1], keys_of(parts[1]), "", paths);
  return paths;
}

/// Reads `['d']['k'][0].field`, up to a `.size()`, and gives the keys.
std::vector<std::string> read_path(Scanner& in) {
  std::vector<std::string> keys;
  while (true) {
    if (in.accept("[")) {
      keys.push_back(in.at_digit() ? std::to_string(in.integer()) : in.string());
      in.expect("]");
    } else {
      if (in.at(".size()") || !in.accept(".")) return keys;
      keys.emplace_back(in.word());
    }
  }
}

}  // namespace

GuardReader::GuardReader(const formats::ExportedProgram& program, std::function<ir::Shape(const std::string&)> shape_of)
    : shape_of_(std::move(shape_of)) {
  const std::vector<std::string> paths = leaf_paths(program);
  size_t leaf = 0;
  for (const formats::Port& port : program.inputs) {
    if (port.is_weight()) continue;
    inputs_by_path_.emplace(fmt::format("flat_args_{}", leaf), port.argument.text);
    if (leaf < paths.size()) inputs_by_path_.emplace(paths[leaf], port.argument.text);
    ++leaf;
  }
}

sym::Expr GuardReader::read(const std::string& guard) const {
  // The IR has no strides, so guards on them are ignored.
  if (guard.find(".stride()") != std::string::npos || guard.find(".storage_offset()") != std::string::npos) return 1;
  // Overflow guards compare with the largest int64. That is replaced by a smaller number, which no size approaches
  // either, so that arithmetic on it does not overflow.
  constexpr std::string_view kLargestButLastDigit = "922337203685477580";
  std::string text = guard;
  for (size_t at = 0; (at = text.find(kLargestButLastDigit, at)) != std::string::npos;) text.replace(at, 1, "1");
  Scanner in(text, "the guard");
  const sym::Expr condition = sym::parse(in, [&](std::string_view name) {
    if (name != "L") fail("guards that use {} are not supported", in_quotes(name));
    const std::vector<std::string> keys = read_path(in);
    auto input = inputs_by_path_.find(join(keys, std::identity(), "_"));
    if (input == inputs_by_path_.end() && !keys.empty()) {  // the first key may be the name of **kwargs
      input = inputs_by_path_.find(join(std::span(keys).subspan(1), std::identity(), "_"));
    }
    if (input == inputs_by_path_.end()) fail("the guard names no input of the program");
    const ir::Shape shape = shape_of_(input->second);
    if (!in.accept(".size()") && shape.size() == 1) return shape[0];
    in.expect("[");
    const int64_t axis = in.integer();
    in.expect("]");
    if (axis < 0 || axis >= std::ssize(shape)) fail("the guard names an axis that its input lacks");
    return shape[axis];
  });
  in.expect_end();
  return condition;
}

}  // namespace lowbeam::aten
