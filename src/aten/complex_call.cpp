#include "aten/complex_call.h"

#include <algorithm>

namespace lowbeam::aten {
namespace {

/// The operators that act on the real and imaginary parts separately, by the first name in each schema.
// clang-format off
constexpr auto kPerPartOperators = std::to_array<std::string_view>({
    "_to_copy", "add", "alias", "as_strided", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_to", "cat", "chunk",
    "clone", "constant_pad_nd", "contiguous", "copy", "cumsum", "diag", "diag_embed", "diagonal", "empty", "empty_like",
    "empty_strided", "expand", "expand_as", "fft_fftshift", "fft_ifftshift", "fill", "flatten", "flip", "full",
    "full_like", "gather", "index", "index_add", "index_copy", "index_put", "index_select", "mT", "masked_fill", "mean",
    "movedim", "narrow", "neg", "new_empty", "new_full", "new_zeros", "pad", "permute", "ravel", "repeat",
    "repeat_interleave", "reshape", "reshape_as", "roll", "rsub", "scalar_tensor", "scatter_add", "select",
    "select_scatter", "slice", "slice_scatter", "split", "split_with_sizes", "squeeze", "stack", "sub", "sum",
    "swapaxes", "sym_numel", "sym_size", "t", "take", "take_along_dim", "tile", "to", "trace", "transpose", "tril",
    "triu", "type_as", "unbind", "unflatten", "unfold", "unsqueeze", "view", "view_as", "where", "zero", "zeros",
    "zeros_like"});
// clang-format on

/// The parameters that hold data, as opposed to indices and options.
constexpr auto kDataParameters = std::to_array<std::string_view>(
    {"self", "other", "src", "source", "tensors", "value", "values", "fill_value", "s"});

Item part_of(Builder& b, const Item& item, bool is_imaginary, bool holds_data) {
  if (const auto* type = item.as<ComplexType>()) return type->part;
  if (const auto* list = item.as<List>()) {
    List parts;
    for (const Item& element : *list) parts.push_back(part_of(b, element, is_imaginary, holds_data));
    return parts;
  }
  if (const auto* z = item.as<Complex>()) {
    if (!holds_data) fail("only the tensors that it works on may be complex");
    const Value part = is_imaginary ? z->im : z->re;
    return z->is_number ? Item(Real{part}) : Item(part);
  }
  if (!is_imaginary || !holds_data || item.is_none()) return item;
  return item.as<Value>() != nullptr ? Item(b.constant_like(*item.as<Value>(), 0)) : Item(Expr(0));
}

Item paired(Builder& b, const Item& real, const Item& imaginary) {
  if (real.as<Value>() != nullptr) return Complex{read<Array>(b, real), read<Array>(b, imaginary)};
  if (real.as<List>() == nullptr) return real;
  List pairs;
  for (const Item& part : *real.as<List>()) pairs.push_back(paired(b, part, imaginary.as<List>()->at(pairs.size())));
  return pairs;
}

}  // namespace

bool involves_complex(const Item& item) {
  if (const auto* list = item.as<List>()) return std::ranges::any_of(*list, involves_complex);
  return item.as<Complex>() != nullptr || item.as<ComplexType>() != nullptr;
}

Item apply_to_each_part(const Operator& op, Site& site, const List& arguments) {
  const std::string& text = op.schema.text;
  if (std::ranges::count(kPerPartOperators, text.substr(0, text.find_first_of(".( "))) == 0 ||
      text.starts_with("view.dtype")) {
    fail("it is not supported on complex numbers; work on torch.view_as_real of them");
  }
  const auto apply = [&](bool is_imaginary) {
    List parts;
    for (const Item& argument : arguments) {
      const bool holds_data = std::ranges::count(kDataParameters, op.schema.parameters[parts.size()].name) != 0;
      parts.push_back(part_of(site.builder(), argument, is_imaginary, holds_data));
    }
    return op(site, parts);
  };
  const Item real = apply(false);
  return paired(site.builder(), real, apply(true));
}

}  // namespace lowbeam::aten
