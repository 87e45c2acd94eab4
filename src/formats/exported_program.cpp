#include "formats/exported_program.h"

#include "base/error.h"
#include "base/text.h"

namespace lowbeam::formats {
namespace {

using Kind = Argument::Kind;

constexpr int64_t kSchemaMajor = 8;
constexpr int kMaxNesting = 8;

RecordedSize read_size(Json json) {
  const auto [tag, value] = json.only_member();
  if (tag == "as_expr") return {0, value["expr_str"].string()};
  return {tag == "as_bool" ? static_cast<int64_t>(value.boolean()) : value.integer(), ""};
}

/// Lists, optionals and symbolic scalars nest the same unions, so one function reads them all.
Argument read_tagged(std::string_view tag, Json value, int depth = 0) {
  if (depth > kMaxNesting) fail("an argument in the program's JSON is nested too deeply");
  if (tag == "as_none") return {};
  if (tag == "as_tensor") return {.kind = Kind::kName, .text = value["name"].string()};
  if (tag == "as_name") return {.kind = Kind::kName, .text = value.string()};
  if (tag == "as_bool") return {Kind::kBool, value.boolean() ? 1 : 0};
  if (tag == "as_int") return {Kind::kInteger, value.integer()};
  if (tag == "as_float") return {.kind = Kind::kReal, .real = value.real()};
  if (tag == "as_string") return {.kind = Kind::kString, .text = value.string()};
  if (tag == "as_scalar_type") return {Kind::kDType, value.integer()};
  if (tag == "as_layout") return {Kind::kLayout, value.integer()};
  if (tag == "as_device" || tag == "as_memory_format") return {Kind::kPlacement};
  for (const std::string_view wrapper : {"as_optional_tensor", "as_sym_int", "as_sym_float", "as_sym_bool"}) {
    if (tag == wrapper) return read_tagged(value.only_member().first, value.only_member().second, depth + 1);
  }
  for (const std::string_view list : {"as_tensors", "as_optional_tensors", "as_bools", "as_ints", "as_floats",
                                      "as_strings", "as_sym_ints", "as_sym_floats", "as_sym_bools"}) {
    if (tag != list) continue;
    Argument argument{Kind::kList};
    for (const Json item : value.items()) {
      argument.items.push_back(read_tagged(tag.substr(0, tag.size() - 1), item, depth + 1));
    }
    return argument;
  }
  return {.kind = Kind::kUnsupported, .text = std::string(tag)};
}

Argument read_argument(Json json) {
  const auto [tag, value] = json.only_member();
  return read_tagged(tag, value);
}

Call read_call(Json node) {
  Call call;
  call.target = node["target"].string();
  if (call.target.starts_with("torch.ops.")) call.target.erase(0, std::string_view("torch.ops.").size());
  for (const Json input : node["inputs"].items()) {
    call.arguments.emplace_back(input["name"].string(), read_argument(input["arg"]));
  }
  for (const Json output : node["outputs"].items()) call.results.push_back(read_argument(output));
  call.stack_trace = node["metadata"]["stack_trace"].string_or_empty();
  call.module_stack = node["metadata"]["nn_module_stack"].string_or_empty();
  return call;
}

std::vector<Port> read_ports(Json specs_json, Json arguments_json) {
  const std::vector<Json> specs = specs_json.items();
  const std::vector<Json> arguments = arguments_json.items();
  if (specs.size() != arguments.size()) fail("the program's signature does not match its graph");
  std::vector<Port> ports;
  for (size_t i = 0; i < specs.size(); ++i) {
    const auto [role, spec] = specs[i].only_member();
    Port& port = ports.emplace_back(Port{std::string(role), read_argument(arguments[i]), ""});
    for (const auto& [key, value] : spec.members()) {
      if (key.ends_with("name") && value.is_string()) port.name = value.string();
    }
  }
  return ports;
}

std::optional<int64_t> optional_integer(Json json) {
  return json.is_null() ? std::nullopt : std::optional(json.integer());
}

}  // namespace

DType DTypeCode::dtype() const {
  static const std::map<int64_t, std::string_view> names = {
      {1, "uint8"},
      {2, "int8"},
      {3, "int16"},
      {4, "int32"},
      {5, "int64"},
      {6, "float16"},
      {7, "float32"},
      {8, "float64"},
      {9, "complex32"},
      {10, "complex64"},
      {11, "complex128"},
      {12, "bool"},
      {13, "bfloat16"},
      {28, "uint16"},
      {29, "float8_e4m3fn"},
      {30, "float8_e5m2"},
      {31, "float8_e4m3fnuz"},
      {32, "float8_e5m2fnuz"},
      {33, "float8_e8m0fnu"},
      {34, "uint32"},
      {35, "uint64"},
  };
  if (!names.contains(code)) fail("the dtype with code {} is unknown", code);
  if (const std::optional<DType> dtype = dtype_named(names.at(code))) return *dtype;
  fail("the dtype {} is not supported", names.at(code));
}

std::vector<std::string> Argument::names() const {
  if (kind == Kind::kName) return {text};
  std::vector<std::string> names;
  for (const Argument& item : items) {
    if (item.kind == Kind::kName) names.push_back(item.text);
  }
  return names;
}

RecordedTensor read_recorded_tensor(Json meta) {
  RecordedTensor tensor{{meta["dtype"].integer()}, {}};
  for (const Json size : meta["sizes"].items()) tensor.sizes.push_back(read_size(size));
  return tensor;
}

ExportedProgram read_exported_program(std::string_view json) {
  const JsonDocument document(json, "the program");
  const Json root = document.root();
  if (const Json version = root["schema_version"]; version["major"].integer() != kSchemaMajor) {
    fail("the program has schema version {}.{}, and lowbeam reads version {}, which torch has written since 2.6",
         version["major"].integer(), version["minor"].integer(), kSchemaMajor);
  }
  const Json module = root["graph_module"];
  const Json graph = module["graph"];

  ExportedProgram program;
  program.inputs = read_ports(module["signature"]["input_specs"], graph["inputs"]);
  program.outputs = read_ports(module["signature"]["output_specs"], graph["outputs"]);
  for (const Json node : graph["nodes"].items()) program.calls.push_back(read_call(node));
  for (const auto& [name, meta] : graph["tensor_values"].members()) {
    program.tensors.emplace(name, read_recorded_tensor(meta));
  }
  for (const std::string_view table : {"sym_int_values", "sym_bool_values"}) {
    for (const auto& [name, size] : graph[table].members()) program.sizes.emplace(name, read_size(size));
  }
  for (const auto& [key, range] : root["range_constraints"].members()) {
    program.ranges.emplace(key, RecordedRange{optional_integer(range["min_val"]), optional_integer(range["max_val"])});
  }
  for (const Json guard : root["guards_code"].items()) program.guards.push_back(guard.string());

  const std::vector<Json> modules = module["module_call_graph"].items();
  if (modules.empty()) fail("the program has no call signature");
  const Json signature = modules.front()["signature"];
  for (const Json name : signature["forward_arg_names"].items()) program.parameter_names.push_back(name.string());
  program.input_spec = signature["in_spec"].string();
  program.output_spec = signature["out_spec"].string();
  return program;
}

}  // namespace lowbeam::formats
