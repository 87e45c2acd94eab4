#include "c_api/tensors.h"

#include <algorithm>
#include <limits>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam::c_api {
namespace {

static_assert(LOWBEAM_MAX_RANK == kMaxRank);
static_assert(kAllDTypes.size() == LOWBEAM_FLOAT8_E5M2 + 1 && kAllDTypes[LOWBEAM_FLOAT32] == DType::kF32 &&
              kAllDTypes[LOWBEAM_INT64] == DType::kI64);

/// A `Tensor` would copy it, and writes would be lost.
void require_aligned(const void* data, DType dtype) {
  if (reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0) return;
  fail("its data must be aligned to {} bytes, as it is {}", size_of(dtype), name_of(dtype));
}

Tensor whole_capacity(const lowbeam_tensor& tensor) {
  const auto size = static_cast<int64_t>(std::min<size_t>(tensor.capacity, std::numeric_limits<int64_t>::max() / 2));
  return {DType::kU8, {size}, Bytes(tensor.data, size)};
}

}  // namespace

DType dtype_of(const lowbeam_tensor& tensor) {
  if (tensor.dtype < 0 || tensor.dtype >= std::ssize(kAllDTypes)) fail("{} is no lowbeam_dtype", tensor.dtype);
  return kAllDTypes[tensor.dtype];
}

Extents shape_of(const lowbeam_tensor& tensor) {
  if (tensor.rank < 0 || tensor.rank > kMaxRank) fail("its rank must be from 0 to {}, not {}", kMaxRank, tensor.rank);
  Extents shape(tensor.shape, tensor.shape + tensor.rank);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail("its shape, {}, has a negative size", bracketed(shape));
  }
  return shape;
}

Tensor input_from(const lowbeam_tensor& tensor) {
  const DType dtype = dtype_of(tensor);
  const Extents shape = shape_of(tensor);
  const Extents strides =
      tensor.strides == nullptr ? dense_strides(shape) : Extents(tensor.strides, tensor.strides + tensor.rank);
  const int64_t size = Tensor::bytes_spanned(dtype, shape, strides);
  if (size == 0) return Tensor::uninitialized(dtype, shape);
  if (tensor.data == nullptr) fail("its data is null");
  require_aligned(tensor.data, dtype);
  return {dtype, shape, strides, Bytes(tensor.data, size)};
}

Tensor place_in(const lowbeam_tensor& tensor, DType dtype, const Extents& shape) {
  require_aligned(tensor.data, dtype);
  const Bytes memory = whole_capacity(tensor).bytes();
  const int64_t needed = checked_mul(element_count(shape), size_of(dtype));
  if (needed > memory.size()) {
    fail("it is {}{}, of {} bytes, but its capacity is {}; lowbeam_infer_shapes tells beforehand", name_of(dtype),
         bracketed(shape), needed, memory.size());
  }
  return {dtype, shape, memory};
}

void check_place(size_t output, std::span<const lowbeam_tensor> outputs, std::span<const Tensor> inputs) {
  if (outputs[output].owner != nullptr) fail("it still holds an earlier result; release that first");
  if (outputs[output].data == nullptr) return;
  const Tensor memory = whole_capacity(outputs[output]);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (memory.may_overlap(inputs[i])) fail("its memory overlaps that of input {}", i);
  }
  for (size_t i = 0; i < output; ++i) {
    if (outputs[i].data != nullptr && memory.may_overlap(whole_capacity(outputs[i]))) {
      fail("its memory overlaps that of output {}", i);
    }
  }
}

}  // namespace lowbeam::c_api
