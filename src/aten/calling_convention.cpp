#include "aten/calling_convention.h"

#include "base/error.h"
#include "formats/json_text.h"

namespace lowbeam::aten {
namespace {

using formats::Argument;
using formats::JsonText;
using formats::Port;
using Kind = Argument::Kind;

JsonText constant_json(const Argument& constant) {
  switch (constant.kind) {
    case Kind::kBool: return JsonText(constant.integer != 0);
    case Kind::kInteger: return JsonText(constant.integer);
    case Kind::kString: return JsonText(constant.text);
    case Kind::kReal: return JsonText(constant.real);
    default: return {};
  }
}

JsonText leaf_json(std::string_view kind, std::string_view name, const Argument& constant = {}) {
  return JsonText::object().set("kind", kind).set("name", name).set("value", constant_json(constant));
}

/// A node of a pytree spec, as PyTorch writes it. A leaf has neither type nor context.
JsonText spec_node(std::optional<std::string_view> type, std::optional<std::string_view> context,
                   const std::vector<JsonText>& children) {
  return JsonText::object().set("type", type).set("context", context).set("children_spec", JsonText::array(children));
}

JsonText tuple_spec(const std::vector<JsonText>& children) { return spec_node("builtins.tuple", "null", children); }

std::string versioned_spec(const JsonText& root) { return JsonText::array(std::array{JsonText(1), root}).str(); }

std::string_view kind_of(const formats::ExportedProgram& program, const Port& port) {
  const auto tensor = program.tensors.find(port.argument.text);
  return tensor == program.tensors.end() ? "number" : tensor->second.dtype.is_complex() ? "complex" : "tensor";
}

}  // namespace

std::vector<bool> complex_outputs(const std::string& calling_convention) {
  const formats::JsonDocument document(calling_convention, "the calling convention");
  std::vector<bool> flags;
  for (const formats::Json output : document.root()["outputs"].items()) {
    if (const std::string kind = output["kind"].string(); kind != "constant") flags.push_back(kind == "complex");
  }
  return flags;
}

bool is_integer_input(const formats::ExportedProgram& program, const Port& port) {
  return port.argument.kind == Kind::kName && program.sizes.contains(port.argument.text);
}

bool is_computed_output(const Port& port) {
  return port.argument.kind != Kind::kNone && port.argument.kind != Kind::kString;
}

std::string calling_convention_of(const formats::ExportedProgram& program,
                                  const std::map<std::string, bool>& contiguity) {
  std::vector<JsonText> inputs;
  for (const Port& port : program.inputs) {
    if (port.role == "user_input") inputs.push_back(leaf_json(kind_of(program, port), port.argument.text));
    if (port.role == "constant_input") inputs.push_back(leaf_json("constant", port.name, port.argument));
  }
  std::vector<JsonText> outputs;
  for (const Port& port : program.outputs) {
    if (port.role != "user_output") continue;
    if (!is_computed_output(port)) {
      outputs.push_back(leaf_json("constant", "", port.argument));
    } else {
      outputs.push_back(leaf_json(kind_of(program, port), ""));
    }
  }
  return JsonText::object()
      .set("parameters", JsonText::array(program.parameter_names))
      .set("signature", JsonText::array(program.signature))
      .set("input_spec", program.input_spec)
      .set("output_spec", program.output_spec)
      .set("inputs", JsonText::array(inputs))
      .set("outputs", JsonText::array(outputs))
      .set("contiguous", JsonText::object(contiguity))
      .str();
}

std::string plain_calling_convention(const ir::Graph& graph) {
  const auto leaves = [](size_t count) { return tuple_spec(std::vector(count, spec_node({}, {}, {}))); };
  formats::ExportedProgram program;
  program.input_spec = versioned_spec(tuple_spec({leaves(graph.inputs.size()), spec_node("builtins.dict", "[]", {})}));
  program.output_spec = versioned_spec(leaves(graph.outputs.size()));
  const auto port = [&](const char* role, const std::string& name) {
    program.tensors[name] = {};
    return Port{role, {.kind = Kind::kName, .text = name}, ""};
  };
  for (const ir::Value input : graph.inputs) {
    program.inputs.push_back(port("user_input", program.parameter_names.emplace_back(input.as<ir::Input>()->name)));
  }
  program.outputs.assign(graph.outputs.size(), port("user_output", ""));
  return calling_convention_of(program);
}

}  // namespace lowbeam::aten
