#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "ir/requirements.h"
#include "sym/bindings.h"

namespace lowbeam::ir {

/// Checks a call's inputs against a graph, and solves the graph's symbols from their shapes.
class Signature {
 public:
  /// The input axis that determines a symbol. Its size is `coefficient * symbol + rest`, where earlier sources
  /// determine `rest`.
  struct Source {
    const sym::Atom* symbol;
    size_t input;
    size_t axis;
    int64_t coefficient;
    Expr rest;
  };

  /// Throws if a symbol cannot be worked out from the inputs' shapes.
  explicit Signature(const Graph& graph);

  const std::vector<Input>& inputs() const { return inputs_; }
  /// The number of inputs that the caller passes. The remaining inputs are state.
  size_t caller_count() const;

  /// Returns null if the symbol does not appear in the inputs' shapes.
  const Source* source_of(const sym::Atom* symbol) const;

  /// Checks the inputs' number, dtypes and shapes, the graph's requirements, and that no written input overlaps
  /// another. Returns the sizes of this call.
  sym::Bindings bind(std::span<const Tensor> tensors) const;
  /// Like `bind`, but without the check for overlap.
  sym::Bindings sizes_of(std::span<const Tensor> tensors) const;

  /// Puts named tensors in the order of the inputs. Throws if a name is missing or unknown.
  std::vector<Tensor> arrange(std::span<const NamedTensor> tensors) const;

 private:
  bool find_sources();
  void check_types(std::span<const Tensor> tensors) const;
  void check_writable(std::span<const Tensor> tensors) const;
  void check_shapes(std::span<const Tensor> tensors, const sym::Bindings& sizes) const;
  int64_t solve(const Source& source, const Tensor& tensor, const sym::Bindings& sizes) const;
  std::string input_names() const;
  [[noreturn]] void refuse_shape(size_t input, const Tensor& tensor, const std::string& because) const;

  std::vector<Input> inputs_;
  std::vector<Source> sources_;
  std::vector<Requirement> requirements_;
};

/// The names that outputs have in files: "output_0", "output_1", ...
std::vector<std::string> output_names(const Graph& graph);

}  // namespace lowbeam::ir
