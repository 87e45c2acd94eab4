#include "ir/signature.h"

#include <algorithm>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam::ir {

std::vector<std::string> output_names(const Graph& graph) {
  std::vector<std::string> names(graph.outputs.size());
  for (size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("output_{}", i);
  return names;
}

Signature::Signature(const Graph& graph) : requirements_(requirements_on_inputs(graph)) {
  for (const Value input : graph.inputs) inputs_.push_back(*input.as<Input>());
  while (find_sources()) {
  }
  for (const sym::Atom* symbol : symbols_of(graph)) {
    if (source_of(symbol) == nullptr) {
      fail("the size {} cannot be worked out from the shapes of the inputs", printable(symbol->text));
    }
  }
}

bool Signature::find_sources() {
  const size_t known = sources_.size();
  for (size_t input = 0; input < inputs_.size(); ++input) {
    const Shape& shape = inputs_[input].type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      std::vector<const sym::Atom*> unknown = sym::symbols_in(shape[axis]);
      std::erase_if(unknown, [&](const sym::Atom* symbol) { return source_of(symbol) != nullptr; });
      if (unknown.size() != 1) continue;
      const int64_t coefficient = sym::linear_coefficient(shape[axis], *unknown[0]);
      if (coefficient == 0) continue;
      sources_.push_back({unknown[0], input, axis, coefficient, shape[axis] - coefficient * unknown[0]->expr()});
    }
  }
  return sources_.size() > known;
}

const Signature::Source* Signature::source_of(const sym::Atom* symbol) const {
  const auto found = std::ranges::find(sources_, symbol, &Source::symbol);
  return found == sources_.end() ? nullptr : &*found;
}

size_t Signature::caller_count() const { return std::ranges::count(inputs_, "", &Input::buffer); }

std::string Signature::input_names() const {
  return inputs_.empty() ? "none" : join(inputs_, [](const Input& input) { return in_quotes(input.name); });
}

void Signature::refuse_shape(size_t input, const Tensor& tensor, const std::string& because) const {
  mismatch("input {} has shape {}, but {}; it was exported as {}", in_quotes(inputs_[input].name),
           bracketed(tensor.shape()), because, shape_str(inputs_[input].type.shape));
}

void Signature::check_types(std::span<const Tensor> tensors) const {
  if (tensors.size() != inputs_.size()) {
    fail("the model takes {} ({}), but got {}", counted(std::ssize(inputs_), "tensor"), input_names(), tensors.size());
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Type& type = inputs_[i].type;
    if (tensors[i].dtype() != type.dtype) {
      mismatch("input {} is {}, but the model was exported for {}; convert it first", in_quotes(inputs_[i].name),
               name_of(tensors[i].dtype()), name_of(type.dtype));
    }
    if (tensors[i].shape().size() != type.shape.size()) {
      refuse_shape(i, tensors[i], fmt::format("its rank must be {}", type.shape.size()));
    }
  }
}

int64_t Signature::solve(const Source& source, const Tensor& tensor, const sym::Bindings& sizes) const {
  const int64_t multiple = checked_add(tensor.shape()[source.axis], checked_mul(sizes.evaluate(source.rest), -1));
  if (floor_remainder(multiple, source.coefficient) != 0) {
    const Expr size = inputs_[source.input].type.shape[source.axis];
    refuse_shape(source.input, tensor, fmt::format("axis {} must be of the form {}", source.axis, size.str()));
  }
  const int64_t value = floor_quotient(multiple, source.coefficient);
  if (!source.symbol->range.contains(value)) {
    const std::string allowed = describe(source.symbol->range);
    refuse_shape(source.input, tensor, fmt::format("{} must be {}, not {}", source.symbol->text, allowed, value));
  }
  return value;
}

void Signature::check_shapes(std::span<const Tensor> tensors, const sym::Bindings& sizes) const {
  const auto who_set = [&](const sym::Atom* symbol) {
    const std::string& name = inputs_[source_of(symbol)->input].name;
    return fmt::format("{} set {}", in_quotes(name), sizes.describe(symbol->expr()));
  };
  for (size_t input = 0; input < inputs_.size(); ++input) {
    const Shape& shape = inputs_[input].type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t expected = sizes.evaluate(shape[axis]);
      if (tensors[input].shape()[axis] == expected) continue;
      const std::string cause =
          shape[axis].is_constant() ? "that size is static" : join(sym::symbols_in(shape[axis]), who_set, " and ");
      refuse_shape(input, tensors[input], fmt::format("axis {} must be {}, as {}", axis, expected, cause));
    }
  }
}

// The program was traced with inputs that do not alias, and is only valid for such inputs.
void Signature::check_writable(std::span<const Tensor> tensors) const {
  for (size_t i = 0, count = caller_count(); i < count; ++i) {
    if (!inputs_[i].written) continue;
    bool is_shared = tensors[i].bytes().size() < tensors[i].dense_size();
    for (size_t other = 0; other < tensors.size(); ++other) {
      is_shared |= other != i && tensors[i].may_overlap(tensors[other]);
    }
    if (is_shared) {
      throw SharedInputs(
          fmt::format("the model writes to input {}, which shares memory with itself or another input; pass a clone",
                      in_quotes(inputs_[i].name)));
    }
  }
}

sym::Bindings Signature::bind(std::span<const Tensor> tensors) const {
  sym::Bindings sizes = sizes_of(tensors);
  check_writable(tensors);
  return sizes;
}

sym::Bindings Signature::sizes_of(std::span<const Tensor> tensors) const {
  check_types(tensors);
  sym::Bindings sizes;
  for (const Source& source : sources_) sizes.bind(*source.symbol, solve(source, tensors[source.input], sizes));
  check_shapes(tensors, sizes);
  check(requirements_, sizes);
  return sizes;
}

std::vector<Tensor> Signature::arrange(std::span<const NamedTensor> tensors) const {
  for (const NamedTensor& given : tensors) {
    if (std::ranges::count(inputs_, given.name, &Input::name) == 0) {
      fail("the model has no input named {}; its inputs are {}", in_quotes(given.name), input_names());
    }
  }
  std::vector<Tensor> arranged;
  for (const Input& input : inputs_) {
    const Tensor* tensor = find_tensor(tensors, input.name);
    if (tensor == nullptr) fail("input {} is missing; the model's inputs are {}", in_quotes(input.name), input_names());
    arranged.push_back(*tensor);
  }
  return arranged;
}

}  // namespace lowbeam::ir
