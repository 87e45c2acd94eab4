
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/promotion.h"

namespace lowbeam::aten {
namespace {

Value full(Builder& b, const Shape& shape, Operand value, DType dtype) {
  return b.broadcast(b.cast(value.value, dtype), shape);
}

}  // namespace

void define_creation(Operators& ops) {
  ops.define("full(size, fill_value, dtype=None)", [](Builder& b, const Shape& shape, Operand value, MaybeDType dtype) {
    return full(b, shape, value, dtype.value_or(result_type({value})));
  });
  ops.define("full_like(self, fill_value, dtype=None)", [](Builder& b, Value x, Operand value, MaybeDType dtype) {
    return full(b, x.shape(), value, dtype.value_or(x.dtype()));
  });
  ops.define("new_full(self, size, fill_value, dtype=None)",
             [](Builder& b, Value x, const Shape& shape, Operand value, MaybeDType dtype) {
               return full(b, shape, value, dtype.value_or(x.dtype()));
             });
  ops.define("scalar_tensor(s, dtype=None)", [](Builder& b, Operand value, MaybeDType dtype) {
    return full(b, {}, value, dtype.value_or(DType::kF32));
  });
  ops.define("fill.Scalar | fill.Tensor (self, value)",
             [](Builder& b, Value x, Operand value) { return full(b, x.shape(), value, x.dtype()); });
  ops.define("zero(self)", [](Builder& b, Value x) { return b.constant_like(x, 0); });

  // What PyTorch leaves uninitialised is 0 here.
  for (const std::string_view name : {"zeros", "ones", "empty"}) {
    const int value = name == "ones" ? 1 : 0;
    ops.define(fmt::format("{}{}(size, dtype=None)", name, name == "empty" ? ".memory_format" : ""),
               [=](Builder& b, const Shape& shape, MaybeDType dtype) {
                 return b.constant({dtype.value_or(DType::kF32), value}, shape);
               });
    ops.define(fmt::format("{}_like(self, dtype=None)", name), [=](Builder& b, Value x, MaybeDType dtype) {
      return b.constant({dtype.value_or(x.dtype()), value}, x.shape());
    });
    ops.define(fmt::format("new_{}(self, size, dtype=None)", name),
               [=](Builder& b, Value x, const Shape& shape, MaybeDType dtype) {
                 return b.constant({dtype.value_or(x.dtype()), value}, shape);
               });
  }

  ops.define("empty_strided(size, stride, dtype=None)", [](Builder& b, const Shape& shape, Ignored, MaybeDType dtype) {
    return b.constant({dtype.value_or(DType::kF32), 0}, shape);
  });
  ops.define("empty_permuted(size, physical_layout, dtype=None)",
             [](Builder& b, const Shape& shape, Ignored, MaybeDType dtype) {
               return b.constant({dtype.value_or(DType::kF32), 0}, shape);
             });
  ops.define("new_empty_strided(self, size, stride, dtype=None)",
             [](Builder& b, Value x, const Shape& shape, Ignored, MaybeDType dtype) {
               return b.constant({dtype.value_or(x.dtype()), 0}, shape);
             });
}

}  // namespace lowbeam::aten
