// An ONNX graph in memory, ready to be serialised.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "writers/common/program.h"

namespace lowbeam {
class OutputFiles;
}  // namespace lowbeam

namespace lowbeam::onnx {

/// A tensor of the graph, as its index in `Graph::tensors`.
enum class Id : size_t {};

struct Attribute {
  std::string name;
  std::variant<int64_t, float, std::string, std::vector<int64_t>> value;
};

struct Body;

struct Node {
  std::string op;
  std::vector<Id> inputs;
  std::vector<Id> outputs;
  std::vector<Attribute> attributes;
  ir::Origin origin;
  /// For a loop.
  std::shared_ptr<const Body> body{};
  /// Empty for ONNX's own operators.
  std::string_view domain{};
};

/// Nodes with their own inputs and outputs. Those of a loop also see every tensor from before it.
struct Body {
  std::vector<Node> nodes;
  std::vector<Id> inputs;
  std::vector<Id> outputs;
};

struct TensorInfo {
  std::string name;
  std::optional<ir::Type> type{};
  /// For an initializer.
  std::optional<Tensor> data{};
  /// Whether `data` is written as INT4 or UINT4.
  bool is_nibbles = false;
};

/// ONNX's number for a dtype.
int64_t element_type(DType dtype);

/// ONNX's name for a kind, where it has one.
std::string operator_for(UnaryKind kind);
std::string operator_for(BinaryKind kind);

/// The strides, pads and dilations for the axes from `first` on.
std::vector<Attribute> sliding_attributes(const ir::Sliding& window, int first);

class Graph : public Body {
 public:
  /// The names are the user's, and must be distinct. Generated names avoid them.
  Graph(const std::vector<std::string>& input_names, const std::vector<std::string>& output_names, int version);

  Id initializer(const std::string& name, Tensor data);
  Id nibbles(const std::string& name, Tensor data) {
    const Id id = initializer(name, std::move(data));
    (*this)[id].is_nibbles = true;
    return id;
  }
  /// Equal constants are shared.
  Id constant(const Tensor& data);
  Id integers(const std::vector<int64_t>& values);

  /// Asking twice for the same node gives the same tensor. The node is named after `label`, or else its module.
  Id node(const std::string& op, std::vector<Id> operands, std::vector<Attribute> attributes = {},
          const std::string& label = "");
  /// ONNX Runtime rewrites (1 / a) * b as b / a even on integers. A `Max` hides this quotient from that rewrite.
  Id integer_quotient(Id a, Id b) { return node("Max", std::vector(2, node("Div", {a, b}))); }
  /// ONNX Runtime 1.26 compares the low halves of int64 as signed in `Min`, `Max`, `Clip`, `ReduceMin` and `ReduceMax`,
  /// and so takes 2^31 to be less than 5. Its `Less` is right.
  Id int64_extremum(BinaryKind kind, Id a, Id b);
  /// Adds a node that has several outputs, and returns those.
  std::vector<Id> node_with(size_t output_count, const std::string& op, std::vector<Id> operands,
                            std::vector<Attribute> attributes);
  /// Stands for an optional operand that is left out.
  Id absent() { return add({}); }

  /// Adds a `Loop` node whose condition is the first value, and returns the final values of the others.
  std::vector<Id> loop(const std::vector<Id>& initial, const std::vector<ir::Type>& types,
                       const std::function<std::vector<Id>(const std::vector<Id>&)>& emit_iteration);

  void add_output(Id tensor, const std::string& name, const ir::Type& type);

  TensorInfo& operator[](Id id) { return tensors[static_cast<size_t>(id)]; }
  const TensorInfo& operator[](Id id) const { return tensors[static_cast<size_t>(id)]; }

  int opset;
  /// The source location of the nodes that are added next.
  ir::Origin origin;
  std::vector<TensorInfo> tensors;

 private:
  Id add(TensorInfo tensor);
  Id add_result(std::string_view op, const std::optional<ir::Type>& type = std::nullopt);

  writers::UniqueNames names_;
  std::unordered_map<std::string, Id> known_;
};

/// Weights go to `path` + ".data" if asked, or if the file would pass protobuf's limit of 2 GB.
void serialize(const Graph& graph, OutputFiles& outputs, const std::string& path, bool external_data);

}  // namespace lowbeam::onnx
