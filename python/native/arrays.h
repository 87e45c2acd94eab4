// Tensors cross between Python and the engine by DLPack, without a copy.
#pragma once

#include <nanobind/nanobind.h>

#include "base/tensor.h"
#include "model/options.h"

namespace lowbeam::python {

/// The tensor keeps the array alive. Throws if the object is not an array in host memory, of a dtype that lowbeam has.
Tensor tensor_from(nanobind::handle object);
/// It may be on a GPU too. Work on it is not waited for.
Tensor tensor_anywhere_from(nanobind::handle object);

/// The array keeps the tensor, a dense one, alive.
nanobind::object to_torch(const Tensor& tensor);
/// NumPy has no bfloat16, so that becomes float32.
nanobind::object to_numpy(const Tensor& tensor);

/// From a list with a list of arrays for each call.
Calls calls_from(nanobind::handle lists);

}  // namespace lowbeam::python
