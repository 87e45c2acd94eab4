// What `torch.export` serializes, as plain data. It is parsed here, and `aten` translates it into the IR.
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

  /// For a complex dtype, returns that of its parts. Throws, with PyTorch's name for it, if lowbeam lacks the dtype.
  DType dtype() const;
  bool is_complex() const;
};

/// A static size, or, if `expression` is not empty, a symbolic size as sympy's `srepr` writes it.
struct RecordedSize {
  /// For a symbolic size, this is its value in the example, or -1 if it is data-dependent.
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
  /// The value in the graph, or a constant.
  Argument argument;
  /// The name that the user knows: a weight's, or a constant input's.
  std::string name;

  /// Only meaningful for an input.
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

  /// Finds a weight by name. A complex weight has a last axis for its parts. Throws if the data is unavailable, so a
  /// weight without data is an error only if it is used.
  std::function<Tensor(const std::string&)> weight;
  /// For a tensor subclass that wraps other tensors, as torchao's weights do, returns the inner tensors' names. Each is
  /// a weight, named "outer.inner".
  std::function<std::vector<std::string>(const std::string&)> wrapped_in = [](const std::string& /*name*/) {
    return std::vector<std::string>();
  };
  /// Files do not record these two: the user's names for symbols, and all the positional parameters of `forward`.
  std::map<std::string, std::string> size_names;
  std::vector<std::string> signature;
  /// One tensor for each of the user's tensor inputs, or empty.
  std::vector<Tensor> sample_inputs;
};

/// Parses the graph's JSON. The caller adds the weights, the sample inputs, and the fields that files do not record.
ExportedProgram read_exported_program(std::string_view json);

RecordedTensor read_recorded_tensor(Json meta);

}  // namespace lowbeam::formats
