// The field numbers are those of onnx.proto.
#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <climits>
#include <set>

#include "base/checked.h"
#include "base/error.h"
#include "base/nibbles.h"
#include "base/output_file.h"
#include "base/text.h"
#include "writers/onnx/graph.h"

namespace lowbeam::onnx {
namespace {

using Message = protozero::pbf_writer;

// clang-format off
namespace model_field { enum : uint32_t { kIrVersion = 1, kProducer = 2, kProducerVersion = 3, kGraph = 7, kOpset = 8 }; }
namespace graph_field { enum : uint32_t { kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12, kValueInfo = 13 }; }
namespace node_field { enum : uint32_t { kInput = 1, kOutput = 2, kName = 3, kOp = 4, kAttribute = 5, kDomain = 7, kMetadata = 9 }; }
namespace attribute_field { enum : uint32_t { kName = 1, kFloat = 2, kInt = 3, kString = 4, kGraph = 6, kInts = 8, kType = 20 }; }
namespace tensor_field { enum : uint32_t { kDims = 1, kType = 2, kName = 8, kRawData = 9, kExternal = 13, kLocation = 14 }; }
// clang-format on

/// Shapes and axes must be readable without the data file, so small tensors stay in the model file.
constexpr int64_t kMaxInlineBytes = 1024;
/// Lets a runtime memory-map each weight, on any system.
constexpr int64_t kExternalAlignment = 1 << 16;

void add_entry(Message& parent, uint32_t field, const std::string& key, const std::string& value) {
  if (value.empty()) return;
  Message entry(parent, field);
  entry.add_string(1, key);
  entry.add_string(2, value);
}

void add_attribute(Message& node, const Attribute& attribute) {
  using namespace attribute_field;  // NOLINT(google-build-using-namespace)
  constexpr std::array kTypeCodes = {2, 1, 3, 7};
  Message message(node, node_field::kAttribute);
  message.add_string(kName, attribute.name);
  message.add_enum(kType, kTypeCodes.at(attribute.value.index()));
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) message.add_int64(kInt, *integer);
  if (const auto* real = std::get_if<float>(&attribute.value)) message.add_float(kFloat, *real);
  if (const auto* text = std::get_if<std::string>(&attribute.value)) message.add_string(kString, *text);
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&attribute.value)) {
    for (const int64_t integer : *integers) message.add_int64(kInts, integer);
  }
}

std::string structure_of(const Graph& graph, const Body& body, const std::string& name);

void add_node(Message& parent, const Graph& graph, const Node& node) {
  Message message(parent, graph_field::kNode);
  for (const Id input : node.inputs) message.add_string(node_field::kInput, graph[input].name);
  for (const Id output : node.outputs) message.add_string(node_field::kOutput, graph[output].name);
  message.add_string(node_field::kName, graph[node.outputs.front()].name);
  message.add_string(node_field::kOp, node.op);
  if (!node.domain.empty()) message.add_string(node_field::kDomain, std::string(node.domain));
  for (const Attribute& attribute : node.attributes) add_attribute(message, attribute);
  if (node.body) {
    constexpr int kGraphType = 5;
    Message body(message, node_field::kAttribute);
    body.add_string(attribute_field::kName, "body");
    body.add_enum(attribute_field::kType, kGraphType);
    body.add_message(attribute_field::kGraph, structure_of(graph, *node.body, graph[node.outputs.front()].name));
  }
  add_entry(message, node_field::kMetadata, "lowbeam.operator", node.origin.op);
  add_entry(message, node_field::kMetadata, "lowbeam.module", node.origin.module);
  add_entry(message, node_field::kMetadata, "lowbeam.line", node.origin.line);
}

void add_value_info(Message& parent, uint32_t field, const TensorInfo& tensor) {
  if (!tensor.type) return;
  std::string shape;  // written separately, as protozero would drop the empty shape of a scalar
  Message dimensions(shape);
  for (const ir::Expr size : tensor.type->shape) {
    Message dimension(dimensions, 1);
    size.is_constant() ? dimension.add_int64(1, size.constant_term()) : dimension.add_string(2, size.str());
  }
  Message info(parent, field);
  info.add_string(1, tensor.name);
  Message type(info, 2);
  Message tensor_type(type, 1);
  tensor_type.add_int64(1, element_type(tensor.type->dtype));
  tensor_type.add_message(2, shape);
}

/// Serializes all of the graph except its initializers.
std::string structure_of(const Graph& graph, const Body& body, const std::string& name) {
  std::string bytes;
  Message message(bytes);
  message.add_string(graph_field::kName, name);
  for (const Node& node : body.nodes) add_node(message, graph, node);
  for (const Id input : body.inputs) add_value_info(message, graph_field::kInput, graph[input]);
  for (const Id output : body.outputs) add_value_info(message, graph_field::kOutput, graph[output]);
  for (const Node& node : body.nodes) {
    for (const Id output : node.outputs) {
      if (std::ranges::count(body.outputs, output) == 0) {
        add_value_info(message, graph_field::kValueInfo, graph[output]);
      }
    }
  }
  return bytes;
}

/// The tag and length of a field of this many bytes, so that the bytes can be streamed after it.
std::string field_header(uint32_t field, int64_t size) {
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes,
                                  field << 3U | static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&bytes, size);
  return bytes;
}

struct Initializer {
  Tensor data;
  bool is_nibbles;
  /// Its serialized field in the graph, except for the elements of an inline tensor.
  std::string header;
  /// Its offset in the data file, if it is external.
  std::optional<int64_t> offset;

  int64_t size() const { return is_nibbles ? ceil_quotient(data.count(), 2) : data.dense_size(); }
  int64_t type_code() const {
    constexpr int64_t kUint4 = 21;
    constexpr int64_t kInt4 = 22;
    return !is_nibbles ? element_type(data.dtype()) : data.dtype() == DType::kU8 ? kUint4 : kInt4;
  }
};

std::vector<Initializer> lay_out_initializers(const Graph& graph, const std::optional<std::string>& data_file) {
  std::vector<Initializer> initializers;
  int64_t end = 0;
  for (const TensorInfo& tensor : graph.tensors) {
    if (!tensor.data) continue;
    Initializer& initializer =
        initializers.emplace_back(Initializer{*tensor.data, tensor.is_nibbles, "", std::nullopt});
    const int64_t size = initializer.size();
    std::string fields;
    Message message(fields);
    for (const int64_t extent : initializer.data.shape()) message.add_int64(tensor_field::kDims, extent);
    message.add_int64(tensor_field::kType, initializer.type_code());
    message.add_string(tensor_field::kName, tensor.name);
    if (data_file && size > kMaxInlineBytes) {
      initializer.offset = round_up(end, size >= 16 * kExternalAlignment ? kExternalAlignment : 64);
      end = *initializer.offset + size;
      add_entry(message, tensor_field::kExternal, "location", *data_file);
      add_entry(message, tensor_field::kExternal, "offset", std::to_string(*initializer.offset));
      add_entry(message, tensor_field::kExternal, "length", std::to_string(size));
      message.add_enum(tensor_field::kLocation, 1);
    } else {
      fields += field_header(tensor_field::kRawData, size);
    }
    initializer.header =
        field_header(graph_field::kInitializer, std::ssize(fields) + (initializer.offset ? 0 : size)) + fields;
  }
  return initializers;
}

/// The oldest version of the file format that has all that the opset's files may use.
int ir_version(int opset) { return opset >= 25 ? 13 : opset >= 23 ? opset - 12 : opset >= 18 ? 10 : 8; }

void add_domains(const Body& body, std::set<std::string_view>& domains) {
  for (const Node& node : body.nodes) {
    if (!node.domain.empty()) domains.insert(node.domain);
    if (node.body) add_domains(*node.body, domains);
  }
}

std::string model_header(const Graph& graph) {
  std::string bytes;
  Message message(bytes);
  message.add_int64(model_field::kIrVersion, ir_version(graph.opset));
  message.add_string(model_field::kProducer, "lowbeam");
  message.add_string(model_field::kProducerVersion, LOWBEAM_VERSION);
  Message(message, model_field::kOpset).add_int64(2, graph.opset);
  std::set<std::string_view> domains;
  add_domains(graph, domains);
  for (const std::string_view domain : domains) {
    Message opset(message, model_field::kOpset);
    opset.add_string(1, std::string(domain));
    opset.add_int64(2, 1);
  }
  return bytes;
}

/// A runtime looks for the weights beside the path that it is given. So if the model is written through a link, there
/// must be no other weights of that name beside the link's target.
OutputFile& add_data_file(OutputFiles& outputs, const OutputFile& model) {
  OutputFile& data = outputs.add(model.path() + ".data");
  const auto beside_target = model.target().parent_path() / std::filesystem::path(data.path()).filename();
  if (const auto other = FileVersion::at(beside_target); other && other != FileVersion::at(data.path())) {
    fail("{} is a link to {}, which would be left beside old weights; write to that path instead",
         in_quotes(model.path()), in_quotes(model.target().native()));
  }
  return data;
}

}  // namespace

void serialize(const Graph& graph, OutputFiles& outputs, const std::string& path, bool external_data) {
  constexpr int64_t kMaxGraphBytes = INT_MAX - 1024;
  const std::string structure = structure_of(graph, graph, "main");
  const auto size_with = [&](const std::vector<Initializer>& initializers) {
    int64_t size = std::ssize(structure);
    for (const Initializer& initializer : initializers) {
      size += std::ssize(initializer.header) + (initializer.offset ? 0 : initializer.size());
    }
    return size;
  };
  std::vector<Initializer> initializers = lay_out_initializers(graph, std::nullopt);
  OutputFile& file = outputs.add(path);
  OutputFile* data_file = nullptr;
  if (external_data || size_with(initializers) > kMaxGraphBytes) {
    initializers = lay_out_initializers(graph, path.substr(path.rfind('/') + 1) + ".data");
    if (size_with(initializers) > kMaxGraphBytes) fail("the graph is too large for ONNX, even without its weights");
    data_file = &add_data_file(outputs, file);
  }

  file.write(model_header(graph) + field_header(model_field::kGraph, size_with(initializers)) + structure);
  for (const Initializer& initializer : initializers) {
    file.write(initializer.header);
    OutputFile& destination = initializer.offset ? *data_file : file;
    if (initializer.offset) destination.seek(*initializer.offset);
    writers::stream_elements(initializer.is_nibbles ? packed_nibbles(initializer.data) : initializer.data,
                             [&](std::string_view piece) { destination.write(piece); });
  }
}

}  // namespace lowbeam::onnx
