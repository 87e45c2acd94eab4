// Simulates the driver's memory, streams, events and graphs.
#include "simulator/machine.h"

#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/checked.h"
#include "base/scalar.h"

namespace lowbeam::simulator {
namespace {

using WorkList = std::vector<std::function<void()>>;

struct Stream {
  std::deque<std::function<void()>> pending;
  int64_t done = 0;
  std::optional<WorkList> captured;
};

struct Event {
  Stream* stream = nullptr;
  int64_t position = 0;
};

struct Allocation {
  void* pages;
  int64_t page_bytes;
  int64_t size;
};

constexpr int64_t kMemory = int64_t{2} << 30;
constexpr int64_t kPage = 4096;

thread_local int contexts = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
Stream default_stream;
std::map<CUdeviceptr, Allocation> allocations;
int depth = 0;

Stream& stream_of(CUstream handle) { return handle == nullptr ? default_stream : *reinterpret_cast<Stream*>(handle); }

void* pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void protect(int access) {
  for (const auto& [address, allocation] : allocations) mprotect(allocation.pages, allocation.page_bytes, access);
}

void run_until(Stream& stream, int64_t position) {
  if (stream.done >= position) return;
  if (depth++ == 0) protect(PROT_READ | PROT_WRITE);
  while (stream.done < position) {
    const std::function<void()> work = std::move(stream.pending.front());
    stream.pending.pop_front();
    work();
    ++stream.done;
  }
  if (--depth == 0) protect(PROT_NONE);
}

Event end_of(Stream& stream) { return {&stream, stream.done + std::ssize(stream.pending)}; }

/// Counts a call that would invalidate a capture in global mode, if another thread had one under way.
void note_unsafe_call() { counter("unsafe calls") += capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ? 0 : 1; }

/// Each allocation ends as close to a guard page as its alignment allows.
CUresult allocate(CUdeviceptr* address, int64_t size) {
  note_unsafe_call();
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (size > kMemory - counter("bytes")) return CUDA_ERROR_OUT_OF_MEMORY;
  const int64_t page_bytes = round_up(size, kPage);
  auto* pages =
      static_cast<char*>(mmap(nullptr, page_bytes + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::memset(pages, 0xFF, page_bytes);
  mprotect(pages, page_bytes + kPage, PROT_NONE);
  *address = reinterpret_cast<CUdeviceptr>(pages + page_bytes - round_up(size, 256));
  allocations[*address] = {pages, page_bytes, size};
  counter("bytes") += size;
  return CUDA_SUCCESS;
}

/// Addresses are never reused, so a use after free crashes.
CUresult release(CUdeviceptr address) {
  const Allocation gone = allocations.at(address);
  allocations.erase(address);
  mprotect(gone.pages, gone.page_bytes, PROT_NONE);
  madvise(gone.pages, gone.page_bytes, MADV_DONTNEED);
  counter("bytes") -= gone.size;
  return CUDA_SUCCESS;
}

/// Runs the body of an entry point that needs a current context.
CUresult in_context(const auto& action) {
  const Lock lock;
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  if constexpr (std::is_void_v<decltype(action())>) {
    action();
    return CUDA_SUCCESS;
  } else {
    return action();
  }
}

template <class T, class Given>
CUresult succeed_with(T* result, Given value) {
  *result = static_cast<T>(value);
  return CUDA_SUCCESS;
}

std::recursive_mutex mutex;

}  // namespace

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "the simulated GPU requires that %s\n", rule);
  std::abort();
}

Lock::Lock() : guard_(mutex) {}

bool has_context() { return contexts > 0; }

bool only_plans() { return std::getenv("LOWBEAM_REAL_CUDNN") != nullptr; }

void enqueue(CUstream stream, std::function<void()> work) {
  require(has_context(), "a context is current");
  Stream& own = stream_of(stream);
  own.captured ? own.captured->push_back(std::move(work)) : own.pending.push_back(std::move(work));
}

bool is_on_gpu(const void* first, int64_t size) {
  const auto start = reinterpret_cast<CUdeviceptr>(first);
  auto found = allocations.upper_bound(start);
  if (found == allocations.begin()) return false;
  --found;
  return start + size <= found->first + found->second.size;
}

int64_t& counter(const std::string& name) {
  static const char* const trouble = std::getenv("LOWBEAM_SIMULATED_TROUBLE");
  static auto& counters = *new std::map<std::string, int64_t>{{trouble == nullptr ? "" : trouble, 1}};
  return counters[name];
}

double read(const void* array, DType dtype, int64_t index) {
  if (dtype == DType::kF32) return static_cast<const float*>(array)[index];
  return Scalar::load(dtype, static_cast<const char*>(array) + index * size_of(dtype)).to_double();
}

void write(void* array, DType dtype, int64_t index, double value) {
  std::memcpy(static_cast<char*>(array) + index * size_of(dtype), Scalar(dtype, value).data(), size_of(dtype));
}

SIMULATED int64_t* simulated_counter(const char* name) {
  const Lock lock;
  return &counter(name);
}

// clang-format off
SIMULATED CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
SIMULATED CUresult cuGetErrorString(CUresult, const char** text) { return succeed_with(text, "a simulated error"); }
SIMULATED CUresult cuDriverGetVersion(int* version) { return succeed_with(version, CUDA_VERSION); }
SIMULATED CUresult cuDeviceGetCount(int* count) { return succeed_with(count, 2); }
SIMULATED CUresult cuDeviceGet(CUdevice* device, int index) { return succeed_with(device, index); }
SIMULATED CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return succeed_with(bytes, kMemory); }
SIMULATED CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return succeed_with(context, nullptr); }
SIMULATED CUresult cuCtxPushCurrent(CUcontext) { return succeed_with(&contexts, contexts + 1); }
SIMULATED CUresult cuCtxPopCurrent(CUcontext*) { return succeed_with(&contexts, contexts - 1); }
SIMULATED CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps*) { return succeed_with(pool, reinterpret_cast<CUmemoryPool>(&allocations)); }
SIMULATED CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) { return CUDA_SUCCESS; }
SIMULATED CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) { return std::swap(*mode, capture_mode), CUDA_SUCCESS; }
SIMULATED CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) { return CUDA_SUCCESS; }
SIMULATED CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }  // events may still refer to it
SIMULATED CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return succeed_with(milliseconds, 1); }
SIMULATED cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
// clang-format on

SIMULATED CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, size, "a simulated GPU");
  return CUDA_SUCCESS;
}

// GPU 1 is like GPU 0, except that it has no memory pools.
SIMULATED CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (attribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) return succeed_with(value, device == 0);
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return succeed_with(value, 1);
  return succeed_with(value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
}

SIMULATED cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  properties->major = 9;
  return cudaSuccess;
}

SIMULATED CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return in_context([&] { *total = kMemory, *free = kMemory - counter("bytes"); });
}

SIMULATED CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return in_context([&] { return allocate(address, static_cast<int64_t>(size)); });
}

SIMULATED CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool, CUstream) {
  return in_context([&] { return allocate(address, static_cast<int64_t>(size)); });
}

SIMULATED CUresult cuMemFree(CUdeviceptr address) {
  return in_context([&] { return note_unsafe_call(), release(address); });
}

SIMULATED CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return in_context([&] {
    note_unsafe_call();
    stream_of(stream).pending.empty() ? void(release(address)) : enqueue(stream, [address] { release(address); });
  });
}

SIMULATED CUresult cuMemHostAlloc(void** address, size_t size, unsigned) {
  return in_context([&] { *address = std::malloc(size); });
}

SIMULATED CUresult cuMemFreeHost(void* address) {
  return in_context([&] { note_unsafe_call(), std::free(address); });
}

SIMULATED CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return in_context([&] {
    require(is_on_gpu(pointer(to), static_cast<int64_t>(size)) && !stream_of(stream).captured,
            "each upload is in bounds and not captured");
    ++counter("uploads");
    enqueue(stream, [to, staged = std::string(static_cast<const char*>(from), size)] {
      std::memcpy(pointer(to), staged.data(), staged.size());
    });
  });
}

SIMULATED CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return in_context([&] {
    require(is_on_gpu(pointer(from), static_cast<int64_t>(size)) && !stream_of(stream).captured,
            "each download is in bounds and not captured");
    enqueue(stream, [=] { std::memcpy(to, pointer(from), size); });
  });
}

SIMULATED CUresult cuStreamCreate(CUstream* stream, unsigned) {
  static auto& streams = *new std::deque<Stream>();
  return in_context([&] { *stream = reinterpret_cast<CUstream>(&streams.emplace_back()); });
}

SIMULATED CUresult cuStreamSynchronize(CUstream stream) {
  return in_context([&] {
    require(!stream_of(stream).captured, "nothing waits for a stream that is being captured");
    run_until(stream_of(stream), end_of(stream_of(stream)).position);
  });
}

SIMULATED CUresult cuEventCreate(CUevent* event, unsigned) {
  return in_context([&] { *event = reinterpret_cast<CUevent>(new Event()); });
}

SIMULATED CUresult cuEventDestroy(CUevent event) {
  delete reinterpret_cast<Event*>(event);
  return CUDA_SUCCESS;
}

SIMULATED CUresult cuEventRecord(CUevent event, CUstream stream) {
  return in_context([&] { *reinterpret_cast<Event*>(event) = end_of(stream_of(stream)); });
}

SIMULATED CUresult cuEventSynchronize(CUevent event) {
  const Lock lock;
  note_unsafe_call();
  const Event point = *reinterpret_cast<Event*>(event);
  if (point.stream != nullptr) run_until(*point.stream, point.position);
  return CUDA_SUCCESS;
}

SIMULATED CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return in_context([&] {
    const Event point = *reinterpret_cast<Event*>(event);
    if (point.stream != nullptr) enqueue(stream, [point] { run_until(*point.stream, point.position); });
  });
}

SIMULATED CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return in_context(
      [&] { *status = stream_of(stream).captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE; });
}

SIMULATED CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  if (stream == nullptr) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return in_context([&] { stream_of(stream).captured.emplace(); });
}

SIMULATED CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return in_context(
      [&] { *graph = reinterpret_cast<CUgraph>(new WorkList(*std::exchange(stream_of(stream).captured, {}))); });
}

SIMULATED CUresult cuGraphDestroy(CUgraph graph) {
  return in_context([&] { delete reinterpret_cast<WorkList*>(graph); });
}

SIMULATED CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return in_context([&] {
    *executable = reinterpret_cast<CUgraphExec>(new WorkList(*reinterpret_cast<WorkList*>(graph)));
    ++counter("graphs");
  });
}

SIMULATED CUresult cuGraphExecDestroy(CUgraphExec executable) {
  const Lock lock;
  delete reinterpret_cast<WorkList*>(executable);
  --counter("graphs");
  return CUDA_SUCCESS;
}

SIMULATED CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return in_context([&] {
    for (const auto& work : *reinterpret_cast<WorkList*>(executable)) enqueue(stream, work);
    ++counter("replays");
  });
}

// cuDNN's front end captures a plan that it has restored, to warm it up.
// clang-format off
SIMULATED cudaError_t cudaMalloc(void** address, size_t size) { return cudaError_t(cuMemAlloc(reinterpret_cast<CUdeviceptr*>(address), size)); }
SIMULATED cudaError_t cudaFree(void* address) { return cudaError_t(cuMemFree(reinterpret_cast<CUdeviceptr>(address))); }
SIMULATED cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) { return cudaError_t(cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus*>(status))); }
SIMULATED cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) { return cudaError_t(cuStreamBeginCapture(stream, {})); }
SIMULATED cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) { return cudaError_t(cuStreamEndCapture(stream, graph)); }
SIMULATED cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return cudaError_t(cuGraphDestroy(graph)); }
// clang-format on

}  // namespace lowbeam::simulator
