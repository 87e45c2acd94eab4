#include "backends/cuda/nvidia/gpu.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "backends/cuda/nvidia/driver.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam::cuda {
namespace {

CUdeviceptr native(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

void* as_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

CUdevice open_device(int index) {
  const CUresult status = LOWBEAM_FROM(driver(), cuInit)(0);
  if (status == CUDA_ERROR_NO_DEVICE) fail("NVIDIA's driver sees no GPU; check CUDA_VISIBLE_DEVICES, or use 'cpu'");
  check(status, "cuInit");
  int version = 0;
  LOWBEAM_DRIVER(cuDriverGetVersion, &version);
  if (version / 1000 < kCudaMajor) {
    fail("lowbeam was built for CUDA {}, but the driver is for CUDA {}; upgrade the driver", kCudaMajor,
         version / 1000);
  }
  int count = 0;
  LOWBEAM_DRIVER(cuDeviceGetCount, &count);
  if (index < 0 || index >= count) fail("there is no cuda:{}, as this machine has {}", index, counted(count, "GPU"));
  CUdevice device = 0;
  LOWBEAM_DRIVER(cuDeviceGet, &device, index);
  return device;
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  LOWBEAM_DRIVER(cuDeviceGetAttribute, &value, attribute, device);
  return value;
}

/// The default pool releases all of its memory at each synchronization, and other libraries may change its settings.
CUmemoryPool make_pool(CUdevice device, cuuint64_t kept) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  CUmemoryPool pool = nullptr;
  LOWBEAM_DRIVER(cuMemPoolCreate, &pool, &properties);
  LOWBEAM_DRIVER(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
  return pool;
}

void check_allocation(CUresult status, const char* call, int64_t size, int gpu) {
  if (status != CUDA_ERROR_OUT_OF_MEMORY) return check(status, call);
  size_t free = 0;
  size_t total = 0;
  LOWBEAM_DRIVER(cuMemGetInfo, &free, &total);
  fail(
      "out of memory on cuda:{}: {} is needed, and {} of {} is free; use smaller inputs, or free memory, as "
      "torch.cuda.empty_cache() does",
      gpu, in_byte_units(size), in_byte_units(static_cast<int64_t>(free)), in_byte_units(static_cast<int64_t>(total)));
}

}  // namespace

void Function::launch(int64_t threads, int block, std::span<const int64_t> arguments, Stream stream) const {
  const int64_t blocks = ceil_quotient(threads, block);
  if (blocks == 0) return;
  if (blocks > INT32_MAX) fail("a kernel would need {} threads, which is more than a GPU can start", threads);
  std::vector<void*> addresses;
  addresses.reserve(arguments.size());
  for (const int64_t& argument : arguments) addresses.push_back(const_cast<int64_t*>(&argument));
  CUlaunchAttribute early{};
  early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config = {
      static_cast<unsigned>(blocks), 1, 1, static_cast<unsigned>(block), 1, 1, 0, native(stream), &early,
      starts_early_ ? 1U : 0U};
  LOWBEAM_DRIVER(cuLaunchKernelEx, &config, static_cast<CUfunction>(handle_), addresses.data(), nullptr);
}

Gpu::Current::Current(const Gpu& gpu) { LOWBEAM_DRIVER(cuCtxPushCurrent, static_cast<CUcontext>(gpu.context_)); }

Gpu::Current::~Current() {
  CUcontext popped = nullptr;
  LOWBEAM_RELEASE(cuCtxPopCurrent, &popped);
}

Gpu& Gpu::numbered(int index) {
  static std::mutex mutex;
  static auto& gpus = *new std::map<int, Gpu*>();  // tensors may outlive static objects
  const std::lock_guard lock(mutex);
  if (!gpus.contains(index)) gpus.emplace(index, new Gpu(index));
  return *gpus.at(index);
}

Gpu::Gpu(int index) : index_(index) {
  const CUdevice device = open_device(index);
  std::array<char, 256> name{};
  LOWBEAM_DRIVER(cuDeviceGetName, name.data(), name.size() - 1, device);
  name_ = name.data();
  architecture_ = 10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                  attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (architecture_ < kOldestArchitecture) {
    fail("cuda:{} ({}) is sm_{}, and lowbeam needs sm_{} or later", index, name_, architecture_, kOldestArchitecture);
  }
  multiprocessors_ = attribute_of(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  size_t total = 0;
  LOWBEAM_DRIVER(cuDeviceTotalMem, &total, device);
  CUcontext context = nullptr;
  LOWBEAM_DRIVER(cuDevicePrimaryCtxRetain, &context, device);
  context_ = context;
  const Current current(*this);
  if (attribute_of(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0) pool_ = make_pool(device, total / 32);
}

int64_t Gpu::free_memory() const {
  const Current current(*this);
  size_t free = 0;
  size_t total = 0;
  LOWBEAM_DRIVER(cuMemGetInfo, &free, &total);
  return static_cast<int64_t>(free);
}

Bytes Gpu::owned(void* address, int64_t size, const auto& release) const {
  const auto in_context = [context = static_cast<CUcontext>(context_), release](void* own) {
    if (LOWBEAM_FROM(driver(), cuCtxPushCurrent)(context) != CUDA_SUCCESS) return;
    release(own);
    CUcontext popped = nullptr;
    LOWBEAM_RELEASE(cuCtxPopCurrent, &popped);
  };
  return {address, size, std::shared_ptr<void>(address, in_context)};
}

Bytes Gpu::allocate(int64_t size) const {
  CUdeviceptr address = 0;
  const auto attempt = [&] { return LOWBEAM_FROM(driver(), cuMemAlloc)(&address, std::max<int64_t>(size, 1)); };
  CUresult status = attempt();
  if (status == CUDA_ERROR_OUT_OF_MEMORY && pool_ != nullptr) {
    LOWBEAM_DRIVER(cuMemPoolTrimTo, static_cast<CUmemoryPool>(pool_), 0);
    status = attempt();
  }
  check_allocation(status, "cuMemAlloc", size, index_);
  return owned(as_pointer(address), size, [](void* own) { LOWBEAM_RELEASE(cuMemFree, native(own)); }).on_gpu(index_);
}

Bytes Gpu::allocate_on(Stream stream, int64_t size) const {
  if (pool_ == nullptr) {
    const Bytes plain = allocate(size);
    const auto wait = [stream, plain](void* /*own*/) { LOWBEAM_RELEASE(cuStreamSynchronize, native(stream)); };
    return owned(plain.data(), size, wait).on_gpu(index_);
  }
  CUdeviceptr address = 0;
  check_allocation(LOWBEAM_FROM(driver(), cuMemAllocFromPoolAsync)(&address, std::max<int64_t>(size, 1),
                                                                   static_cast<CUmemoryPool>(pool_), native(stream)),
                   "cuMemAllocFromPoolAsync", size, index_);
  const auto release = [stream](void* own) { LOWBEAM_RELEASE(cuMemFreeAsync, native(own), native(stream)); };
  return owned(as_pointer(address), size, release).on_gpu(index_);
}

// With unified addressing, which every 64-bit system has, kernels use the host's own address.
Bytes Gpu::allocate_shared(int64_t size) const {
  void* address = nullptr;
  LOWBEAM_DRIVER(cuMemHostAlloc, &address, std::max<int64_t>(size, 1), CU_MEMHOSTALLOC_DEVICEMAP);
  std::memset(address, 0, size);
  return owned(address, size, [](void* own) { LOWBEAM_RELEASE(cuMemFreeHost, own); });
}

void Gpu::load(std::span<const Source> sources) {
  const std::lock_guard lock(mutex_);
  load_missing(sources);
}

void Gpu::load_missing(std::span<const Source> sources) {
  std::vector<Source> missing;
  std::ranges::copy_if(sources, std::back_inserter(missing),
                       [&](const Source& source) { return !functions_.contains(source.text); });
  const std::vector<std::string> binaries = compile(missing, architecture_);
  for (size_t i = 0; i < missing.size(); ++i) {
    CUmodule module = nullptr;
    LOWBEAM_DRIVER(cuModuleLoadData, &module, binaries[i].data());
    CUfunction function = nullptr;
    LOWBEAM_DRIVER(cuModuleGetFunction, &function, module, missing[i].name.c_str());
    functions_.emplace(missing[i].text, Function(function, architecture_ >= 90));
  }
}

Function Gpu::function(const Source& source) {
  const std::lock_guard lock(mutex_);
  if (!functions_.contains(source.text)) load_missing({&source, 1});
  return functions_.at(source.text);
}

void upload(void* to, const void* from, int64_t size, Stream stream) {
  if (size > 0) LOWBEAM_DRIVER(cuMemcpyHtoDAsync, native(to), from, size, native(stream));
}

void download(void* to, const void* from, int64_t size, Stream stream) {
  if (size > 0) LOWBEAM_DRIVER(cuMemcpyDtoHAsync, to, native(from), size, native(stream));
  wait_for(stream);
}

}  // namespace lowbeam::cuda
