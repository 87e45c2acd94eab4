#include "aten/calling_convention.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam::aten {
namespace {

using formats::Argument;
using formats::Port;
using Kind = Argument::Kind;

/// In the dialect of Python's `json`, which has words for infinity and NaN.
std::string constant_json(const Argument& constant) {
  switch (constant.kind) {
    case Kind::kBool: return constant.integer != 0 ? "true" : "false";
    case Kind::kInteger: return std::to_string(constant.integer);
    case Kind::kString: return json_string(constant.text);
    case Kind::kReal: break;
    default: return "null";
  }
  if (std::isnan(constant.real)) return "NaN";
  if (std::isinf(constant.real)) return constant.real < 0 ? "-Infinity" : "Infinity";
  return fmt::format("{:.17e}", constant.real);
}

std::string leaf(std::string_view kind, std::string_view name, const Argument& constant = {}) {
  return fmt::format(R"({{"kind":"{}","name":{},"value":{}}})", kind, json_string(name), constant_json(constant));
}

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
  std::vector<std::string> inputs;
  for (const Port& port : program.inputs) {
    if (port.role == "user_input") inputs.push_back(leaf(kind_of(program, port), port.argument.text));
    if (port.role == "constant_input") inputs.push_back(leaf("constant", port.name, port.argument));
  }
  std::vector<std::string> outputs;
  for (const Port& port : program.outputs) {
    if (port.role != "user_output") continue;
    if (!is_computed_output(port)) {
      outputs.push_back(leaf("constant", "", port.argument));
    } else {
      outputs.push_back(leaf(kind_of(program, port), ""));
    }
  }
  const auto member = [](const auto& entry) { return fmt::format("{}:{}", json_string(entry.first), entry.second); };
  return fmt::format(
      R"({{"parameters":[{}],"signature":[{}],"input_spec":{},"output_spec":{},"inputs":[{}],"outputs":[{}],)"
      R"("contiguous":{{{}}}}})",
      join(program.parameter_names, json_string, ","), join(program.signature, json_string, ","),
      json_string(program.input_spec), json_string(program.output_spec), join(inputs, std::identity(), ","),
      join(outputs, std::identity(), ","), join(contiguity, member, ","));
}

std::string plain_calling_convention(const ir::Graph& graph) {
  const auto tuple_of = [](const std::string& children) {
    return fmt::format(R"({{"type":"builtins.tuple","context":"null","children_spec":[{}]}})", children);
  };
  const auto leaves = [&](const std::vector<ir::Value>& values) {
    return tuple_of(join(
        values, [](ir::Value /*value*/) { return R"({"type":null,"context":null,"children_spec":[]})"; }, ","));
  };
  formats::ExportedProgram program;
  program.input_spec =
      "[1," + tuple_of(leaves(graph.inputs) + R"(,{"type":"builtins.dict","context":"[]","children_spec":[]})") + "]";
  program.output_spec = "[1," + leaves(graph.outputs) + "]";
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
