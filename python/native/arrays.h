// Tensors cross between Python and the engine by DLPack, without a copy.
#pragma once

#include <nanobind/nanobind.h>

#include "base/tensor.h"

namespace lowbeam::python {

/// The tensor keeps the array alive. Throws if the object is not an array in host memory, of a dtype that lowbeam has.
Tensor tensor_from(nanobind::handle object);
/// It may be on a GPU too. Work on it is not waited for.
Tensor tensor_anywhere_from(nanobind::handle object);

/// The array keeps the tensor, a dense one, alive.
nanobind::object to_torch(const Tensor& tensor);
nanobind::object to_numpy(const Tensor& tensor);

}  // namespace lowbeam::python
