#include "writers/onnx/graph.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam::onnx {
namespace {

std::string capitalized(std::string_view name) {
  return static_cast<char>(name.front() - 'a' + 'A') + std::string(name.substr(1));
}

std::string key_of(const Attribute& attribute) {
  return attribute.name + "=" +
         std::visit(
             []<class T>(const T& value) {
               if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
                 return bracketed(value);
               } else {
                 return fmt::format("{}", value);
               }
             },
             attribute.value);
}

}  // namespace

int64_t element_type(DType dtype) {
  constexpr std::array<int64_t, kAllDTypes.size()> kCodes = {9, 2, 3, 5, 6, 7, 10, 16, 1, 11, 4, 12, 13, 17, 19};
  return kCodes[static_cast<size_t>(dtype)];
}

std::string operator_for(UnaryKind kind) { return capitalized(name_of(kind)); }

std::string operator_for(BinaryKind kind) {
  if (kind == BinaryKind::kRem) return "Mod";
  return kind == BinaryKind::kLessEqual ? "LessOrEqual" : capitalized(name_of(kind));
}

std::vector<Attribute> sliding_attributes(const ir::Sliding& window, int first) {
  const auto rest = [&](const ir::Axes& numbers) {
    return std::vector<int64_t>(numbers.begin() + first, numbers.end());
  };
  std::vector<int64_t> pads = rest(window.before);
  pads.insert(pads.end(), window.after.begin() + first, window.after.end());
  std::vector<Attribute> attributes = {{"strides", rest(window.stride)}, {"pads", pads}};
  if (std::ranges::max(window.dilation) > 1) attributes.push_back({"dilations", rest(window.dilation)});
  return attributes;
}

Graph::Graph(const std::vector<std::string>& input_names, const std::vector<std::string>& output_names, int version)
    : opset(version) {
  for (const auto* names : {&input_names, &output_names}) {
    for (const std::string& name : *names) {
      if (name.empty() || names_.take(name) != name) {
        fail("the inputs and outputs need distinct names, and {} is not one", in_quotes(name));
      }
    }
  }
  for (const std::string& name : input_names) inputs.push_back(add({name}));
}

Id Graph::add(TensorInfo tensor) {
  tensors.push_back(std::move(tensor));
  return static_cast<Id>(tensors.size() - 1);
}

Id Graph::add_result(std::string_view op, const std::optional<ir::Type>& type) {
  return add({names_.take(fmt::format("{}/{}", origin.module, op)), type});
}

Id Graph::initializer(const std::string& name, Tensor data) {
  return add({names_.take(name), std::nullopt, std::move(data)});
}

Id Graph::constant(const Tensor& data) {
  const auto [entry, is_new] = known_.emplace(data.type_str().append(data.dense().bytes().text()), Id{});
  if (is_new) entry->second = initializer("constant", data);
  return entry->second;
}

Id Graph::integers(const std::vector<int64_t>& values) {
  const Tensor data = Tensor::uninitialized(DType::kI64, {std::ssize(values)});
  std::ranges::copy(values, data.data<int64_t>());
  return constant(data);
}

Id Graph::node(const std::string& op, std::vector<Id> operands, std::vector<Attribute> attributes,
               const std::string& label) {
  const auto number = [](Id id) { return std::to_string(static_cast<size_t>(id)); };
  const auto [entry, is_new] =
      known_.emplace(fmt::format("{}({}) {}", op, join(operands, number), join(attributes, key_of)), Id{});
  if (is_new) {
    entry->second = label.empty() ? add_result(op) : add({names_.take(label)});
    nodes.push_back({op, std::move(operands), {entry->second}, std::move(attributes), origin});
  }
  return entry->second;
}

Id Graph::int64_extremum(BinaryKind kind, Id a, Id b) {
  const Id is_less = node("Less", {a, b});
  return kind == BinaryKind::kMin ? node("Where", {is_less, a, b}) : node("Where", {is_less, b, a});
}

std::vector<Id> Graph::node_with(size_t output_count, const std::string& op, std::vector<Id> operands,
                                 std::vector<Attribute> attributes) {
  std::vector<Id> results(output_count);
  for (Id& result : results) result = add_result(op);
  nodes.push_back({op, std::move(operands), results, std::move(attributes), origin});
  return results;
}

std::vector<Id> Graph::loop(const std::vector<Id>& initial, const std::vector<ir::Type>& types,
                            const std::function<std::vector<Id>(const std::vector<Id>&)>& emit_iteration) {
  const auto body = std::make_shared<Body>();
  for (const ir::Type& type : types) body->inputs.push_back(add_result("carried", type));
  std::vector<Node> outer_nodes = std::exchange(nodes, {});
  std::unordered_map<std::string, Id> outer_known = known_;
  for (const Id next : emit_iteration(body->inputs)) {
    body->outputs.push_back(add_result("next", types[body->outputs.size()]));
    nodes.push_back({"Identity", {next}, {body->outputs.back()}, {}, origin});
  }
  body->inputs.insert(body->inputs.begin(), add_result("iteration", ir::Type{DType::kI64, {}}));
  body->nodes = std::exchange(nodes, std::move(outer_nodes));
  known_ = std::move(outer_known);

  Node node{"Loop", initial, {}, {}, origin, body};
  node.inputs.insert(node.inputs.begin(), absent());  // there is no maximum trip count
  for (const ir::Type& type : std::span(types).subspan(1)) node.outputs.push_back(add_result("Loop", type));
  return nodes.emplace_back(std::move(node)).outputs;
}

void Graph::add_output(Id tensor, const std::string& name, const ir::Type& type) {
  if ((*this)[tensor].data || std::ranges::count(inputs, tensor) != 0 || std::ranges::count(outputs, tensor) != 0) {
    const Id source = std::exchange(tensor, add({}));
    nodes.push_back({"Identity", {source}, {tensor}, {}, {}});
  }
  (*this)[tensor] = {name, type};
  outputs.push_back(tensor);
}

}  // namespace lowbeam::onnx
