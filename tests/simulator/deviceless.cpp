// The real cuDNN, planning for an H100 that is not there. Calls pass through to the library that LOWBEAM_REAL_CUDNN
// names, with a description of the device in place of a handle. Its kernels are compiled, and never run.
//
// This library is also the driver that the real cuDNN finds, which offers no attention if a function is missing.
#include <cudnn.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(real_cudnn(), #name))

namespace {

constexpr std::string_view kH100 = R"({"deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "warpSize": 32,
  "multiProcessorCount": 132, "smCountOrigin": 0, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000,
  "memoryBusWidth": 5120, "l2CacheSize": 52428800, "totalGlobalMem": 85017493504,
  "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "maxCtasPerSM": 32,
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "oversizedSharedMemoryPerBlock": 0,
  "reservedSharedMemoryPerBlock": 1024})";

cudaStream_t current_stream = nullptr;

void* real_cudnn() {
  static void* const library = [] {
    const char* path = std::getenv("LOWBEAM_REAL_CUDNN");
    void* opened = path == nullptr ? nullptr : dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
    if (opened == nullptr) std::fputs("LOWBEAM_REAL_CUDNN must name libcudnn\n", stderr), std::abort();
    return opened;
  }();
  return library;
}

cudnnBackendDescriptor_t device() {
  static cudnnBackendDescriptor_t const described = [] {
    cudnnBackendDescriptor_t made = nullptr;
    REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made);
    REAL(cudnnBackendSetAttribute)
    (made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, kH100.size(), kH100.data());
    if (REAL(cudnnBackendFinalize)(made) != CUDNN_STATUS_SUCCESS)
      std::fputs("cuDNN refuses the device\n", stderr), std::abort();
    return made;
  }();
  return described;
}

void set_device(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attribute) {
  cudnnBackendDescriptor_t own = device();
  REAL(cudnnBackendSetAttribute)(descriptor, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void*>(&own));
}

}  // namespace

// clang-format off
EXPORTED size_t cudnnGetVersion() { return REAL(cudnnGetVersion)(); }
EXPORTED const char* cudnnGetErrorString(cudnnStatus_t status) { return REAL(cudnnGetErrorString)(status); }
EXPORTED void cudnnGetLastErrorString(char* message, size_t size) { REAL(cudnnGetLastErrorString)(message, size); }
EXPORTED cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return *handle = static_cast<cudnnHandle_t>(device()), CUDNN_STATUS_SUCCESS; }
EXPORTED cudnnStatus_t cudnnDestroy(cudnnHandle_t) { return CUDNN_STATUS_SUCCESS; }
EXPORTED cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t stream) { return current_stream = stream, CUDNN_STATUS_SUCCESS; }
EXPORTED cudnnStatus_t cudnnGetStream(cudnnHandle_t, cudaStream_t* stream) { return *stream = current_stream, CUDNN_STATUS_SUCCESS; }
EXPORTED cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) { return REAL(cudnnBackendFinalize)(descriptor); }
EXPORTED cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) { return REAL(cudnnBackendDestroyDescriptor)(descriptor); }
// clang-format on

EXPORTED cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* made) {
  const cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(type, made);
  if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) set_device(*made, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  return status;
}

EXPORTED cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                                cudnnBackendAttributeName_t attribute, cudnnBackendAttributeType_t type,
                                                int64_t count, const void* items) {
  if (attribute == CUDNN_ATTR_EXECUTION_PLAN_HANDLE) set_device(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  return REAL(cudnnBackendSetAttribute)(descriptor, attribute, type, count, items);
}

EXPORTED cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                                cudnnBackendAttributeName_t attribute, cudnnBackendAttributeType_t type,
                                                int64_t wanted, int64_t* count, void* items) {
  return REAL(cudnnBackendGetAttribute)(descriptor, attribute, type, wanted, count, items);
}

EXPORTED cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t, cudnnBackendDescriptor_t) {
  std::puts("cuDNN would run a plan");
  return CUDNN_STATUS_SUCCESS;
}

// NOLINTBEGIN(readability-identifier-naming): the names are the driver's
// clang-format off
#define SUCCEEDS(name) EXPORTED int name() { return 0; }
#define GIVES_A_HANDLE(name) EXPORTED int name(void** handle) { return *handle = static_cast<void*>(handle), 0; }
GIVES_A_HANDLE(cuKernelGetFunction) GIVES_A_HANDLE(cuLibraryGetKernel) GIVES_A_HANDLE(cuLibraryLoadData)
GIVES_A_HANDLE(cuModuleGetFunction) GIVES_A_HANDLE(cuModuleLoadData)
SUCCEEDS(cuCtxGetCurrent) SUCCEEDS(cuCtxGetLimit) SUCCEEDS(cuCtxPopCurrent) SUCCEEDS(cuCtxPushCurrent)
SUCCEEDS(cuDeviceGet) SUCCEEDS(cuDeviceGetCount) SUCCEEDS(cuGetErrorName) SUCCEEDS(cuGetErrorString)
SUCCEEDS(cuKernelGetAttribute) SUCCEEDS(cuKernelSetAttribute) SUCCEEDS(cuLaunchCooperativeKernel)
SUCCEEDS(cuLaunchKernel) SUCCEEDS(cuLaunchKernelEx) SUCCEEDS(cuLibraryLoadFromFile) SUCCEEDS(cuLibraryUnload)
SUCCEEDS(cuLinkAddData) SUCCEEDS(cuLinkComplete) SUCCEEDS(cuLinkCreate) SUCCEEDS(cuLinkDestroy) SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuOccupancyMaxPotentialClusterSize) SUCCEEDS(cuStreamGetCtx) SUCCEEDS(cuTensorMapEncodeIm2col)
SUCCEEDS(cuTensorMapEncodeTiled)
EXPORTED int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
// clang-format on
// NOLINTEND(readability-identifier-naming)
