// Moving whole tensors to, from and within a GPU, which must be current.
#pragma once

#include "backends/cuda/nvidia/gpu.h"
#include "base/tensor.h"

namespace lowbeam::cuda {

/// Dense and uninitialised, for work on this stream.
Tensor tensor_on(const Gpu& gpu, Stream stream, DType dtype, const Extents& shape);

/// Whether kernels can take it as an input: it is on a GPU, dense, and aligned for accesses of 16 bytes.
bool is_ready(const Tensor& tensor);

/// The two have one dtype and shape. Each is on that GPU, with any strides, or on the host; if it is only one, that on
/// the GPU is dense. A copy to the host waits for the stream, and the host's memory is free to change on return.
void copy(Gpu& gpu, Stream stream, const Tensor& to, const Tensor& from);

}  // namespace lowbeam::cuda
