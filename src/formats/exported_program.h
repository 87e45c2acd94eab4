// What `torch.export` serialises, as plain data. It is read here and given meaning in `aten`.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/tensor.h"
#include "formats/json.h"

namespace lowbeam::formats {

/// PyTorch has dtypes that lowbeam lacks; a program may mention them as long as nothing needs them.
struct DTypeCode {
  int64_t code = 0;

  /// Of a complex dtype, that of its parts. Throws, with PyTorch's name for it, if lowbeam has no such dtype.
  DType dtype() const;
  bool is_complex() const;
};

/// A number, or, if `expression` is not empty, sympy's `srepr` of a symbolic one.
struct RecordedSize {
  /// Of a symbolic one, its value in the example, or -1 if it depends on data.
  int64_t value = 0;
  std::string expression;
};

struct RecordedTensor {
  DTypeCode dtype;
  std::vector<RecordedSize> sizes;
  std::vector<RecordedSize> strides{};
  RecordedSize storage_offset{};
  /// "cpu", "cuda"
  std::string device{};
};

struct RecordedGraph;

struct Argument {
  enum class Kind : uint8_t {
    kNone,
    kName,
    kBool,
    kInteger,
    kReal,
    kComplex,  ///< `items` holds its two parts
    kGraph,
    kString,
    kList,
    kDType,
    kLayout,
    kPlacement,    ///< a device or a memory format, neither of which changes a value
    kUnsupported,  ///< `text` holds its tag
  };

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  double real = 0;
  std::string text{};
  std::vector<Argument> items{};
  std::shared_ptr<const RecordedGraph> graph{};

  /// The names of the values that it refers to.
  std::vector<std::string> names() const;
};

struct Call {
  /// "aten.add.Tensor", "_operator.mul"
  std::string target;
  std::vector<std::pair<std::string, Argument>> arguments;
  std::vector<Argument> results;
  std::string stack_trace;
  std::string module_stack;
};

/// One input or output of the graph.
struct Port {
  /// "parameter", "user_input", "buffer_mutation", ...
  std::string role;
  /// The value in the graph, or the constant that stands in its place.
  Argument argument;
  /// The name that the user knows: a weight's, or a constant input's.
  std::string name;

  /// Of an input.
  bool is_weight() const { return role != "user_input" && role != "constant_input"; }
};

struct RecordedRange {
  std::optional<int64_t> min;
  std::optional<int64_t> max;
};

/// A program, or the body of a higher-order operator. Each has its own names, and only symbols are shared.
struct RecordedGraph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Call> calls;

  std::unordered_map<std::string, RecordedTensor> tensors;
  /// Symbolic integers and bools.
  std::unordered_map<std::string, RecordedSize> sizes;
};

struct ExportedProgram : RecordedGraph {
  std::map<std::string, RecordedRange> ranges;
  /// Conditions on the inputs, in Python's syntax.
  std::vector<std::string> guards;

  /// The names of the example's arguments, and the pytree specs of (args, kwargs) and of the result, as JSON.
  std::vector<std::string> parameter_names;
  std::string input_spec;
  std::string output_spec;

  /// Finds a weight by name; a complex one has a last axis for its parts.
  /// Throws if its data cannot be had, so unused weights do no harm.
  std::function<Tensor(const std::string&)> weight;
  /// Of a weight that wraps other tensors, as torchao's do, their names. Each is a weight, named "outer.inner".
  std::function<std::vector<std::string>(const std::string&)> wrapped_in = [](const std::string& /*name*/) {
    return std::vector<std::string>();
  };
  /// What no file records: the user's names for symbols, and all the positional parameters of `forward`.
  std::map<std::string, std::string> size_names;
  std::vector<std::string> signature;
  /// One for each tensor input of the user's, or none.
  std::vector<Tensor> sample_inputs;
};

/// Reads the graph's JSON. Weights, sample inputs and what no file records are for the caller to add.
ExportedProgram read_exported_program(std::string_view json);

RecordedTensor read_recorded_tensor(Json meta);

}  // namespace lowbeam::formats
