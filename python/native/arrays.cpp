#include "arrays.h"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "base/conversion.h"
#include "base/error.h"

namespace lowbeam::python {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_type(DType dtype) {
  Code code = is_float(dtype) ? Code::Float : is_unsigned(dtype) ? Code::UInt : Code::Int;
  if (dtype == DType::kBool) code = Code::Bool;
  if (dtype == DType::kF8E4M3) code = Code::Float8_E4M3FN;
  if (dtype == DType::kF8E5M2) code = Code::Float8_E5M2;
  if (dtype == DType::kBF16) code = Code::Bfloat;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

template <class... Framework>
nb::object to_array(const Tensor& tensor) {
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Bytes(tensor.bytes()), [](void* bytes) noexcept { delete static_cast<Bytes*>(bytes); });
  const std::optional<int> gpu = tensor.bytes().gpu();
  return nb::cast(nb::ndarray<Framework...>(tensor.data<void>(), shape.size(), shape.data(), owner, nullptr,
                                            dlpack_type(tensor.dtype()),
                                            gpu ? nb::device::cuda::value : nb::device::cpu::value, gpu.value_or(0)));
}

}  // namespace

Tensor tensor_anywhere_from(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return *nb::inst_ptr<Tensor>(object);
  using Array = nb::ndarray<nb::ro>;
  const auto array = std::make_shared<Array>();
  const bool is_array = nb::try_cast(object, *array, /*convert=*/false);
  const auto* dtype = is_array ? std::ranges::find(kAllDTypes, array->dtype(), dlpack_type) : kAllDTypes.end();
  if (dtype == kAllDTypes.end()) fail("it must be a dense tensor of floats, integers or bools");
  const bool is_on_gpu = array->device_type() == nb::device::cuda::value;
  const bool is_on_host =
      array->device_type() == nb::device::cpu::value || array->device_type() == nb::device::cuda_host::value;
  if (!is_on_gpu && !is_on_host) fail("it must be in the memory of the host or of an NVIDIA GPU");
  const Extents shape(array->shape_ptr(), array->shape_ptr() + array->ndim());
  Extents strides(array->stride_ptr(), array->stride_ptr() + array->ndim());
  const Bytes bytes(const_cast<void*>(array->data()), Tensor::bytes_spanned(*dtype, shape, strides), array);
  return {*dtype, shape, std::move(strides), is_on_gpu ? bytes.on_gpu(array->device_id()) : bytes};
}

Tensor tensor_from(nb::handle object) {
  Tensor tensor = tensor_anywhere_from(object);
  if (tensor.bytes().gpu()) fail("it must be in host memory");
  return tensor;
}

// A bare capsule spares torch the questions that it asks of any other array, which take longer than a small model.
nb::object to_torch(const Tensor& tensor) {
  return nb::module_::import_("torch").attr("from_dlpack")(to_array<>(tensor));
}

nb::object to_numpy(const Tensor& tensor) {
  return to_array<nb::numpy>(is_in_numpy(tensor.dtype()) ? tensor : checked_cast(tensor, DType::kF32));
}

Calls calls_from(nb::handle lists) {
  Calls calls;
  for (const nb::handle arrays : lists) {
    std::vector<Tensor>& inputs = calls.emplace_back();
    for (const nb::handle array : arrays) inputs.push_back(tensor_from(array));
  }
  return calls;
}

}  // namespace lowbeam::python
