// Between the C interface's plain tensors and lowbeam's own.
#pragma once

#include <lowbeam.h>

#include <span>

#include "base/tensor.h"

namespace lowbeam::c_api {

/// Throws at a dtype, rank or size that cannot be.
DType dtype_of(const lowbeam_tensor& tensor);
Extents shape_of(const lowbeam_tensor& tensor);

/// A view of the caller's memory.
Tensor input_from(const lowbeam_tensor& tensor);

/// A view of the memory that the caller has for an output. Throws if there is too little.
Tensor place_in(const lowbeam_tensor& tensor, DType dtype, const Extents& shape);

/// Throws unless the caller's memory for an output is fit to write to, and apart from that of all other tensors.
void check_place(size_t output, std::span<const lowbeam_tensor> outputs, std::span<const Tensor> inputs);

/// For a `lowbeam_tensor` or a `lowbeam_port`.
void set_type(auto& described, DType dtype, std::span<const int64_t> shape) {
  described.dtype = static_cast<int32_t>(dtype);
  described.rank = static_cast<int32_t>(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) described.shape[axis] = shape[axis];
}

}  // namespace lowbeam::c_api
