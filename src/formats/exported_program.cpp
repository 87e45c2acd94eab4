#include "formats/exported_program.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace lowbeam::formats {
namespace {

using Kind = Argument::Kind;

constexpr int64_t kSchemaMajor = 8;

RecordedSize read_size(Json json) {
  const auto [tag, value] = json.only_member();
  if (tag == "as_expr") {
    const Json hint = value["hint"]["as_int"];
    return {hint.is_null() ? -1 : hint.integer(), value["expr_str"].string()};
  }
  return {tag == "as_bool" ? static_cast<int64_t>(value.boolean()) : value.integer(), ""};
}

/// The recursion is only as deep as the JSON, whose nesting is limited.
class GraphReader {
 public:
  /// The ports of a subgraph have no specs.
  void read_graph(Json json, Json signature, RecordedGraph& graph, bool has_specs) {
    graph.inputs = read_ports(signature["input_specs"], json["inputs"], has_specs);
    graph.outputs = read_ports(signature["output_specs"], json["outputs"], has_specs);
    const std::vector<Json> nodes = json["nodes"].items();
    limits::kCalls.check(calls_ += std::ssize(nodes), "the program");
    for (const Json node : nodes) graph.calls.push_back(read_call(node));
    for (const auto& [name, meta] : json["tensor_values"].members()) {
      graph.tensors.emplace(name, read_recorded_tensor(meta));
    }
    for (const std::string_view table : {"sym_int_values", "sym_bool_values"}) {
      for (const auto& [name, size] : json[table].members()) graph.sizes.emplace(name, read_size(size));
    }
  }

 private:
  /// Lists, optionals and symbolic scalars nest the same unions, so one function reads them all.
  Argument read_tagged(std::string_view tag, Json value) {
    if (++arguments_ > limits::kArguments.max) limits::kArguments.refuse("the program");
    if (tag == "as_none") return {};
    if (tag == "as_tensor") return {.kind = Kind::kName, .text = value["name"].string()};
    if (tag == "as_name") return {.kind = Kind::kName, .text = value.string()};
    if (tag == "as_bool") return {Kind::kBool, value.boolean() ? 1 : 0};
    if (tag == "as_int") return {Kind::kInteger, value.integer()};
    if (tag == "as_float") return {.kind = Kind::kReal, .real = value.real()};
    if (tag == "as_complex") {
      return {.kind = Kind::kComplex,
              .items = {{Kind::kReal, 0, value["real"].real()}, {Kind::kReal, 0, value["imag"].real()}}};
    }
    if (tag == "as_graph") {
      const auto graph = std::make_shared<RecordedGraph>();
      read_graph(value["graph"], value["signature"], *graph, /*has_specs=*/false);
      return {.kind = Kind::kGraph, .graph = graph};
    }
    if (tag == "as_string" || tag == "as_operator") return {.kind = Kind::kString, .text = value.string()};
    if (tag == "as_scalar_type") return {Kind::kDType, value.integer()};
    if (tag == "as_layout") return {Kind::kLayout, value.integer()};
    if (tag == "as_device" || tag == "as_memory_format") return {Kind::kPlacement};
    for (const std::string_view wrapper : {"as_optional_tensor", "as_sym_int", "as_sym_float", "as_sym_bool"}) {
      if (tag == wrapper) return read_tagged(value.only_member().first, value.only_member().second);
    }
    for (const std::string_view list : {"as_tensors", "as_optional_tensors", "as_bools", "as_ints", "as_floats",
                                        "as_strings", "as_sym_ints", "as_sym_floats", "as_sym_bools"}) {
      if (tag != list) continue;
      Argument argument{Kind::kList};
      for (const Json item : value.items()) {
        argument.items.push_back(read_tagged(tag.substr(0, tag.size() - 1), item));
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
    for (const Json input : node["inputs"].items()) {
      call.arguments.emplace_back(input["name"].string(), read_argument(input["arg"]));
    }
    for (const Json output : node["outputs"].items()) call.results.push_back(read_argument(output));
    // A token only orders calls with effects, which are imported in order anyway.
    if (call.target == "torch.ops.higher_order.with_effects" && call.arguments.size() >= 2 && !call.results.empty()) {
      call.target = call.arguments[1].second.text;
      call.arguments.erase(call.arguments.begin(), call.arguments.begin() + 2);
      call.results.erase(call.results.begin());
      if (call.results.size() == 1 && call.results[0].kind == Kind::kNone) call.results.clear();
    }
    if (call.target.starts_with("torch.ops.")) call.target.erase(0, std::string_view("torch.ops.").size());
    call.stack_trace = node["metadata"]["stack_trace"].string_or_empty();
    call.module_stack = node["metadata"]["nn_module_stack"].string_or_empty();
    return call;
  }

  std::vector<Port> read_ports(Json specs_json, Json arguments_json, bool has_specs) {
    const std::vector<Json> specs = specs_json.items();
    const std::vector<Json> arguments = arguments_json.items();
    if (has_specs && specs.size() != arguments.size()) fail("the program's signature does not match its graph");
    std::vector<Port> ports;
    for (size_t i = 0; i < arguments.size(); ++i) {
      Port& port = ports.emplace_back(Port{"", read_argument(arguments[i]), ""});
      if (!has_specs) continue;
      const auto [role, spec] = specs[i].only_member();
      // A non-persistent buffer is stored among the constants, and is treated as a constant.
      const bool is_constant = role == "buffer" && !spec["persistent"].is_null() && !spec["persistent"].boolean();
      port.role = is_constant ? "tensor_constant" : role;
      for (const auto& [key, value] : spec.members()) {
        if (key.ends_with("name") && value.is_string()) port.name = value.string();
      }
    }
    std::erase_if(ports, [](const Port& port) { return port.role == "token"; });
    return ports;
  }

  int64_t calls_ = 0;
  int64_t arguments_ = 0;
};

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
      {9, "float16"},
      {10, "float32"},
      {11, "float64"},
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

bool DTypeCode::is_complex() const { return code >= 9 && code <= 11; }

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
  for (const Json stride : meta["strides"].items()) tensor.strides.push_back(read_size(stride));
  if (tensor.strides.size() != tensor.sizes.size()) fail("a tensor in the program's JSON lacks a stride for each axis");
  tensor.device = meta["device"]["type"].string_or_empty();
  tensor.storage_offset = read_size(meta["storage_offset"]);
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

  ExportedProgram program;
  GraphReader().read_graph(module["graph"], module["signature"], program, /*has_specs=*/true);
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
