#include "backends/cuda/runtime/transfer.h"

#include "backends/cuda/codegen/kernel.h"

namespace lowbeam::cuda {
namespace {

int64_t as_argument(const void* address) { return reinterpret_cast<intptr_t>(address); }

Source strided_copy(DType dtype, int rank) {
  std::string parameters;
  std::string body;
  for (int axis = rank - 1; axis >= 0; --axis) {
    parameters += fmt::format(", i64 size{0}, i64 to{0}, i64 from{0}", axis);
    body +=
        fmt::format("  index = pop_index(position, size{0}), to += index * to{0}, from += index * from{0};\n", axis);
  }
  return {"lowbeam_strided_copy", fmt::format(R"(#include "elements.cuh"

extern "C" __global__ void lowbeam_strided_copy({0}* to, const {0}* from, u64 count{1}) {{
  follow_earlier_kernels();
  u64 position = global_thread_id();
  if (position >= count) return;
  i64 index = 0;
{2}  *to = *from;
}}
)",
                                              type_name(dtype), parameters, body)};
}

}  // namespace

Tensor tensor_on(const Gpu& gpu, Stream stream, DType dtype, const Extents& shape) {
  return {dtype, shape, gpu.allocate_on(stream, Tensor::bytes_spanned(dtype, shape, dense_strides(shape)))};
}

bool is_ready(const Tensor& tensor) {
  return tensor.bytes().gpu() && tensor.is_dense() && as_argument(tensor.data<void>()) % 16 == 0;
}

void copy(Gpu& gpu, Stream stream, const Tensor& to, const Tensor& from) {
  if (!from.bytes().gpu()) {
    upload(to.data<void>(), from.copy().data<void>(), to.dense_size(), stream);  // the fresh copy is never pinned
  } else if (!to.bytes().gpu()) {
    const Tensor dense = to.is_dense() ? to : Tensor::uninitialized(to.dtype(), to.shape());
    download(dense.data<void>(), from.data<void>(), to.dense_size(), stream);
    if (!to.is_dense()) to.copy_from(dense);
  } else {
    std::vector<int64_t> arguments = {as_argument(to.data<void>()), as_argument(from.data<void>()), to.count()};
    for (int axis = to.rank() - 1; axis >= 0; --axis) {
      arguments.insert(arguments.end(), {to.shape()[axis], to.strides()[axis], from.strides()[axis]});
    }
    gpu.function(strided_copy(to.dtype(), to.rank())).launch(to.count(), kBlock, arguments, stream);
  }
}

}  // namespace lowbeam::cuda
