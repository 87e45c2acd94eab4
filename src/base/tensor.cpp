#include "base/tensor.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "base/element.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace lowbeam {
namespace {

template <class T>
void copy_axis(const Tensor& to, T* target, const Tensor& from, const T* source, int axis) {
  const int64_t size = to.shape()[axis];
  const int64_t target_stride = to.strides()[axis];
  const int64_t source_stride = from.strides()[axis];
  if (axis + 2 == to.rank() && source_stride == 1 && from.strides().back() > 1) {
    // A transposition. A few columns at a time keep both sides' cache lines in use.
    constexpr int64_t kBand = 8;
    const int64_t columns = to.shape().back();
    const int64_t source_step = from.strides().back();
    const int64_t target_step = to.strides().back();
    for (int64_t start = 0; start < columns; start += kBand) {
      for (int64_t i = 0; i < size; ++i) {
        for (int64_t j = start; j < std::min(start + kBand, columns); ++j) {
          target[i * target_stride + j * target_step] = source[i + j * source_step];
        }
      }
    }
  } else if (axis + 1 < to.rank()) {
    for (int64_t i = 0; i < size; ++i) {
      copy_axis(to, target + i * target_stride, from, source + i * source_stride, axis + 1);
    }
  } else if (target_stride == 1 && source_stride == 1) {
    std::copy_n(source, size, target);
  } else {
    for (int64_t i = 0; i < size; ++i) target[i * target_stride] = source[i * source_stride];
  }
}

}  // namespace

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count = checked_mul(count, size);
  return count;
}

Extents dense_strides(std::span<const int64_t> shape) {
  Extents strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = checked_mul(strides[axis], shape[axis]);
  return strides;
}

int64_t Tensor::bytes_spanned(DType dtype, std::span<const int64_t> shape, std::span<const int64_t> strides) {
  const auto is_negative = [](int64_t value) { return value < 0; };
  limits::kRank.check(std::ssize(shape), "a tensor");
  if (shape.size() != strides.size() || std::ranges::any_of(shape, is_negative) ||
      std::ranges::any_of(strides, is_negative)) {
    fail("a tensor cannot have shape {} and strides {}", bracketed(shape), bracketed(strides));
  }
  int64_t elements = 1;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(elements, std::max<int64_t>(size, 1), &elements) || elements > limits::kElements.max) {
      limits::kElements.refuse("a tensor of shape " + bracketed(shape));
    }
  }
  if (element_count(shape) == 0) return 0;
  int64_t span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    span = checked_add(span, checked_mul(shape[axis] - 1, strides[axis]));
  }
  return checked_mul(span, size_of(dtype));
}

Tensor::Tensor(DType dtype, Extents shape, Extents strides, const Bytes& bytes)
    : dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      bytes_(bytes.slice(0, bytes_spanned(dtype, shape_, strides_))) {
  if (reinterpret_cast<uintptr_t>(bytes_.data()) % size_of(dtype) == 0) return;
  if (bytes_.gpu()) fail("a tensor on a GPU starts at an address that is no multiple of its elements' size");
  const Bytes misaligned = std::exchange(bytes_, Bytes::copy_of(bytes_.text()));
  misaligned.give_back_pages();
}

Tensor Tensor::at_any_address(DType dtype, Extents shape, Extents strides, const Bytes& bytes) {
  Tensor tensor;
  tensor.bytes_ = bytes.slice(0, bytes_spanned(dtype, shape, strides));
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  tensor.strides_ = std::move(strides);
  return tensor;
}

Tensor Tensor::uninitialized(DType dtype, const Extents& shape) {
  return {dtype, shape, Bytes::allocate(bytes_spanned(dtype, shape, dense_strides(shape)))};
}

Tensor Tensor::filled(Scalar value, const Extents& shape) {
  const Tensor element = uninitialized(value.dtype(), {});
  std::memcpy(element.data<void>(), value.data(), size_of(value.dtype()));
  return element.view(shape, Extents(shape.size(), 0));
}

Scalar Tensor::at(int64_t position) const {
  int64_t offset = 0;
  for (int axis = rank(); axis-- > 0; position /= shape_[axis]) offset += position % shape_[axis] * strides_[axis];
  return Scalar::load(dtype_, bytes_.data() + offset * size_of(dtype_));
}

Tensor Tensor::view(Extents shape, Extents strides, int64_t offset) const {
  const int64_t skipped = element_count(shape) == 0 ? 0 : checked_mul(offset, size_of(dtype_));
  return {dtype_, std::move(shape), std::move(strides), bytes_.slice(skipped, bytes_.size() - skipped)};
}

Tensor Tensor::permuted(std::span<const int> order) const {
  Extents shape;
  Extents strides;
  for (const int axis : order) {
    shape.push_back(shape_[axis]);
    strides.push_back(strides_[axis]);
  }
  return view(shape, strides);
}

Tensor Tensor::sliced(int axis, int64_t start, int64_t length, int64_t step) const {
  Extents shape = shape_;
  Extents strides = strides_;
  shape[axis] = length;
  if (length > 1) strides[axis] = checked_mul(strides[axis], step);
  return view(shape, strides, length == 0 ? 0 : checked_mul(start, strides_[axis]));
}

Tensor Tensor::reshaped(const Extents& shape) const { return dense().view(shape, dense_strides(shape)); }

bool Tensor::is_dense() const {
  int64_t stride = 1;
  for (int axis = rank(); axis-- > 0; stride *= shape_[axis]) {
    if (shape_[axis] != 1 && strides_[axis] != stride) return count() == 0;
  }
  return true;
}

bool Tensor::may_overlap(const Tensor& other) const {
  const auto start = reinterpret_cast<intptr_t>(bytes_.data());
  const auto other_start = reinterpret_cast<intptr_t>(other.bytes_.data());
  return std::max(start, other_start) < std::min(start + bytes_.size(), other_start + other.bytes_.size());
}

Tensor Tensor::copy() const {
  Tensor result = uninitialized(dtype_, shape_);
  result.copy_from(*this);
  return result;
}

void Tensor::copy_from(const Tensor& source) const {
  if (count() == 0) return;
  if (is_dense() && source.is_dense()) {
    std::memcpy(data<void>(), source.data<void>(), dense_size());
    return;
  }
  with_element_type(dtype_, [&]<class T>(T /*zero*/) { copy_axis(*this, data<T>(), source, source.data<T>(), 0); });
}

std::string Tensor::type_str() const { return std::string(name_of(dtype_)) + bracketed(shape_); }

const Tensor* find_tensor(std::span<const NamedTensor> tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  return found == tensors.end() ? nullptr : &found->tensor;
}

}  // namespace lowbeam
