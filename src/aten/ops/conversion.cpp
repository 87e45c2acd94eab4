// Casts and copies. Values have no device or strides, so a copy is the same value in a new memory (aliases.h).
#include "aten/dims.h"
#include "aten/ops/families.h"

namespace lowbeam::aten {

void define_conversion(Operators& ops) {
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
