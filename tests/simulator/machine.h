// A GPU in software, behind the interfaces of NVIDIA's libraries, so that the whole CUDA engine runs in the tests.
//
// It is stricter than a real GPU. Work runs only when it is waited for; the host crashes if it touches GPU memory; new
// memory is full of NaNs; and any call that the headers forbid aborts.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

#include "base/dtype.h"

#define SIMULATED extern "C" __attribute__((visibility("default")))

namespace lowbeam::simulator {

void require(bool holds, const char* rule);

/// The simulator's global lock, which each entry point holds.
class Lock {
 public:
  Lock();

 private:
  std::lock_guard<std::recursive_mutex> guard_;
};

bool has_context();

/// Whether the real cuDNN is being asked for its plans (`deviceless.cpp`). Then nothing is computed, so sizes may be
/// large.
bool only_plans();

/// Puts the work on the stream, or into the graph that the stream is capturing.
void enqueue(CUstream stream, std::function<void()> work);

/// Whether these bytes lie within one allocation.
bool is_on_gpu(const void* first, int64_t size);

/// A named counter that tests read. A test sets "refusals" to make the libraries refuse every problem. For
/// another process, LOWBEAM_SIMULATED_TROUBLE names a counter that starts at 1.
int64_t& counter(const std::string& name);

double read(const void* array, DType dtype, int64_t index);
void write(void* array, DType dtype, int64_t index, double value);

}  // namespace lowbeam::simulator
