#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"
#include "base/scalar.h"

namespace lowbeam {

/// Sizes, strides or an index: one integer per axis.
using Extents = std::vector<int64_t>;

inline constexpr int kMaxRank = 16;

int64_t element_count(std::span<const int64_t> shape);
Extents dense_strides(std::span<const int64_t> shape);

/// A strided array. Copies and views share the elements. Strides count elements and are never negative. If the bytes
/// are on a GPU, no method that reads or writes elements may be called.
class Tensor {
 public:
  Tensor() = default;

  /// Views the elements at the start of `bytes`. Throws if any is out of bounds. Misaligned memory is copied.
  Tensor(DType dtype, Extents shape, Extents strides, const Bytes& bytes);
  Tensor(DType dtype, const Extents& shape, const Bytes& bytes) : Tensor(dtype, shape, dense_strides(shape), bytes) {}

  /// Like the constructor, but never copies, so the tensor sees the owner's later writes. It is for the CPU kernels to
  /// read, as their loads accept any alignment. In a mapped checkpoint whose header has an odd length, every tensor
  /// is misaligned.
  static Tensor at_any_address(DType dtype, Extents shape, Extents strides, const Bytes& bytes);
  static Tensor uninitialized(DType dtype, const Extents& shape);
  /// One element, repeated by strides of 0.
  static Tensor filled(Scalar value, const Extents& shape);
  /// The number of bytes from the first element to the end of the last.
  static int64_t bytes_spanned(DType dtype, std::span<const int64_t> shape, std::span<const int64_t> strides);

  DType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  const Extents& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t count() const { return element_count(shape_); }
  int64_t dense_size() const { return count() * size_of(dtype_); }
  const Bytes& bytes() const { return bytes_; }

  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(bytes_.data());
  }

  /// The element at this position in row-major order.
  Scalar at(int64_t position) const;

  /// A view of the same memory that starts `offset` elements further on.
  Tensor view(Extents shape, Extents strides, int64_t offset = 0) const;
  Tensor permuted(std::span<const int> order) const;
  Tensor sliced(int axis, int64_t start, int64_t length, int64_t step = 1) const;
  /// Copies unless dense.
  Tensor reshaped(const Extents& shape) const;

  bool is_dense() const;
  /// Whether the address ranges of the two tensors intersect.
  bool may_overlap(const Tensor& other) const;
  /// This tensor if it is dense, else a dense copy.
  Tensor dense() const { return is_dense() ? *this : copy(); }
  Tensor copy() const;
  /// `source` must have the same dtype and shape.
  void copy_from(const Tensor& source) const;

  /// "float32[2, 3]"
  std::string type_str() const;

 private:
  DType dtype_ = DType::kF32;
  Extents shape_;
  Extents strides_;
  Bytes bytes_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
  /// Whether the file stores complex numbers. The tensor then has a last axis for the real and imaginary parts.
  bool is_complex = false;
};

/// Returns null if no tensor has that name.
const Tensor* find_tensor(std::span<const NamedTensor> tensors, std::string_view name);

}  // namespace lowbeam
