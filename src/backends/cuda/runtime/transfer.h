// Copies whole tensors to, from and within a GPU, which must be current.
#pragma once

#include "backends/cuda/nvidia/gpu.h"
#include "base/tensor.h"

namespace lowbeam::cuda {

/// Allocates a dense, uninitialized tensor for work on this stream.
Tensor tensor_on(const Gpu& gpu, Stream stream, DType dtype, const Extents& shape);

/// Whether kernels can take the tensor as an input: it is on a GPU, dense, and aligned to 16 bytes.
bool is_ready(const Tensor& tensor);

/// The tensors have the same dtype and shape. If both are on the GPU, they may have any strides. If one is on the host,
/// the other must be dense. A copy to the host waits for the stream, and host memory may be changed on return.
void copy(Gpu& gpu, Stream stream, const Tensor& to, const Tensor& from);

}  // namespace lowbeam::cuda
