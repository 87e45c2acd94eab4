// Casts and copies. Values have no device, strides or identity, so a copy is the value itself.
#include "aten/ops/families.h"
#include "aten/shapes.h"

namespace lowbeam::aten {

void define_conversion(Operators& ops) {
  using MaybeDType = std::optional<DType>;

  ops.define_view("alias | detach | contiguous | lift_fresh | resolve_conj | resolve_neg | positive (self)",
                  [](Builder& /*b*/, Value x) { return x; });
  ops.define("clone | lift_fresh_copy | alias_copy | detach_copy (self)", [](Builder& /*b*/, Value x) { return x; });
  ops.define("copy(self, src)",
             [](Builder& b, Value x, Value source) { return broadcast_to(b, b.cast(source, x.dtype()), x.shape()); });

  ops.define("_to_copy(self, dtype=None)",
             [](Builder& b, Value x, MaybeDType dtype) { return b.cast(x, dtype.value_or(x.dtype())); });
  ops.define_view("to.dtype | to.device (self, dtype, copy=False)",
                  [](Builder& b, Value x, DType dtype, Ignored) { return b.cast(x, dtype); });
  ops.define_view("to.dtype_layout(self, dtype=None, copy=False)",
                  [](Builder& b, Value x, MaybeDType dtype, Ignored) { return b.cast(x, dtype.value_or(x.dtype())); });
  ops.define_view("to.other(self, other, copy=False)",
                  [](Builder& b, Value x, Value other, Ignored) { return b.cast(x, other.dtype()); });
  ops.define_view("type_as(self, other)", [](Builder& b, Value x, Value other) { return b.cast(x, other.dtype()); });
}

}  // namespace lowbeam::aten
