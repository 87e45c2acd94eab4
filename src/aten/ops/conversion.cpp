// Casts and copies. Values have no device or strides, so a copy is the same value in a new memory (aliases.h).
#include "aten/dims.h"
#include "aten/ops/families.h"

namespace lowbeam::aten {
namespace {

DType integer_of_size(int64_t bytes) {
  return bytes == 1 ? DType::kI8 : bytes == 2 ? DType::kI16 : bytes == 4 ? DType::kI32 : DType::kI64;
}

/// Between dtypes of one size.
Array reinterpreted(Array x, DType dtype) {
  if (x.dtype() == dtype || (!is_float(x.dtype()) && !is_float(dtype))) return x.cast(dtype);
  const DType integer = integer_of_size(size_of(dtype));
  const auto bitcast = [](Array from, DType to) { return from.sibling(from.builder().emit(ir::Bitcast{to}, {from})); };
  const Array bits = is_float(x.dtype()) ? bitcast(x, integer) : x.cast(integer);
  return is_float(dtype) ? bitcast(bits, dtype) : bits.cast(dtype);
}

/// Regroups the bytes of the last axis into integers of another size. The lowest bytes come first.
Array regrouped(Array bits, DType dtype) {
  const auto [narrow, wide] = std::minmax({size_of(bits.dtype()), size_of(dtype)});
  const int64_t parts = wide / narrow;
  const auto unit = [&, bytes = narrow](int64_t part) { return int64_t{1} << (8 * bytes * part); };
  if (size_of(dtype) == narrow) {
    Arrays pieces;
    for (int64_t part = 0; part < parts; ++part) pieces.push_back(((bits & -unit(part)) / unit(part)).cast(dtype));
    return stack(pieces, -1).merge(bits.rank() - 1, 2);
  }
  const Array pieces = bits.regroup(bits.rank() - 1, 1, {sym::floor_div(bits.size(-1), parts), parts});
  const auto piece = [&](int64_t part) { return (pieces.at(-1, part).cast(dtype) & (unit(1) - 1)) * unit(part); };
  Array whole = piece(0);
  for (int64_t part = 1; part < parts; ++part) whole = whole + piece(part);
  return whole;
}

Array view_as_dtype(Array x, DType dtype) {
  if (size_of(dtype) == size_of(x.dtype())) return reinterpreted(x, dtype);
  const Array bits = reinterpreted(x, integer_of_size(size_of(x.dtype())));
  return reinterpreted(regrouped(bits, integer_of_size(size_of(dtype))), dtype);
}

}  // namespace

void define_conversion(Operators& ops) {
  ops.define("view.dtype(self, dtype)", Sharing::kReinterpreted,
             [](Array x, DType dtype) { return view_as_dtype(x, dtype); });
  ops.define_view(
      "alias | detach | lift_fresh | resolve_conj | resolve_neg | positive | conj | conj_physical | real (self)",
      [](Builder& /*b*/, Value x) { return x; });
  ops.define("contiguous(self)", Sharing::kViewOrCopy, [](Value x) { return x; });
  ops.define_view("requires_grad_(self, requires_grad=True)", [](Value x, Ignored) { return x; });
  ops.define("clone(self)", [](Builder& /*b*/, Value x) { return x; });
  ops.define("copy(self, src)",
             [](Builder& b, Value x, Value source) { return broadcast_to(b, b.cast(source, x.dtype()), x.shape()); });

  ops.define("_to_copy(self, dtype=None)",
             [](Builder& b, Value x, MaybeDType dtype) { return b.cast(x, dtype.value_or(x.dtype())); });
  ops.define("to.dtype | to.device (self, dtype, copy=False)", Sharing::kViewOrCopy,
             [](Builder& b, Value x, DType dtype, Ignored) { return b.cast(x, dtype); });
  ops.define("to.dtype_layout(self, dtype=None, copy=False)", Sharing::kViewOrCopy,
             [](Builder& b, Value x, MaybeDType dtype, Ignored) { return b.cast(x, dtype.value_or(x.dtype())); });
  ops.define("to.other(self, other, copy=False)", Sharing::kViewOrCopy,
             [](Builder& b, Value x, Value other, Ignored) { return b.cast(x, other.dtype()); });
  ops.define("type_as(self, other)", Sharing::kViewOrCopy,
             [](Builder& b, Value x, Value other) { return b.cast(x, other.dtype()); });
}

}  // namespace lowbeam::aten
