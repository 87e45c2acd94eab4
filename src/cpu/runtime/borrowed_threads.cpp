#include "cpu/runtime/borrowed_threads.h"

#include <dlfcn.h>

namespace lowbeam::cpu {

// GCC's, LLVM's and Intel's runtimes all have GOMP_parallel, which is what GCC makes of `#pragma omp parallel`.
BorrowedThreads open_mp_threads_of(const std::string& library) {
  using Parallel = void(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  using Query = int();
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);  // never closed, so that the functions stay
  if (handle == nullptr) return {};
  auto* parallel = reinterpret_cast<Parallel*>(dlsym(handle, "GOMP_parallel"));
  auto* thread_number = reinterpret_cast<Query*>(dlsym(handle, "omp_get_thread_num"));
  if (parallel == nullptr || thread_number == nullptr) return {};

  return [=](int threads, FunctionRef<void(int)> work) {
    auto body = [&] { work(thread_number()); };
    parallel([](void* erased) { (*static_cast<decltype(body)*>(erased))(); }, &body, threads, 0);
  };
}

}  // namespace lowbeam::cpu
