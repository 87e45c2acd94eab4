// NVRTC, modules and launches. A "binary" is the source itself, which the host's compiler builds at its first launch.
#include <nvrtc.h>
#include <ucontext.h>

#include <array>
#include <cstring>
#include <deque>
#include <vector>

#include "simulator/host_compiler.h"
#include "simulator/machine.h"

namespace lowbeam::simulator {
namespace {

std::deque<Module> modules;

void compile_pending_modules() {
  std::vector<Module*> pending;
  for (Module& module : modules) {
    if (module.kernel == nullptr && !module.name.empty()) pending.push_back(&module);
  }
  compile_for_host(pending);
}

/// Runs the threads of a launch. Threads that reach a barrier run as coroutines, in reverse order after each one.
class Launch {
 public:
  Launch(const SimulatedKernel& kernel, void** arguments, unsigned threads) : kernel_(kernel), arguments_(arguments) {
    block_.size.x = threads;
    block_.barrier = barrier;
    current = this;
  }

  void run_block(unsigned index) {
    const unsigned last = block_.size.x - 1;
    block_.index.x = index;
    round_ = waiting_ = 0;
    begin(last);
    has_coroutines_ = waiting_ > 0;
    for (unsigned thread = last; thread-- > 0;) {
      block_.thread.x = thread;
      has_coroutines_ ? begin(thread) : kernel_.run(&block_, arguments_);
    }
    while (waiting_ > 0) {
      require(waiting_ == block_.size.x, "all threads of a block reach a barrier, or none");
      waiting_ = 0, ++round_;
      for (unsigned i = 0; i <= last; ++i) resume(round_ % 2 == 0 ? last - i : i);
    }
    has_coroutines_ = true;
  }

 private:
  struct Coroutine {
    ucontext_t context;
    std::array<unsigned long long, 2> values;
    std::array<char, 64 << 10> stack;
  };

  static unsigned long long barrier(unsigned long long value, unsigned partner) {
    require(current->has_coroutines_, "all threads of a block reach a barrier, or none");
    const unsigned round = current->round_;
    Coroutine& own = coroutines[current->block_.thread.x];
    own.values[round % 2] = value;
    ++current->waiting_;
    swapcontext(&own.context, &current->scheduler_);
    return coroutines[partner].values[round % 2];
  }

  void begin(unsigned thread) {
    Coroutine& own = coroutines[thread];
    getcontext(&own.context);
    own.context.uc_stack = {own.stack.data(), 0, own.stack.size()};
    own.context.uc_link = &scheduler_;
    makecontext(
        &own.context, [] { current->kernel_.run(&current->block_, current->arguments_); }, 0);
    resume(thread);
  }

  void resume(unsigned thread) {
    block_.thread.x = thread;
    swapcontext(&scheduler_, &coroutines[thread].context);
  }

  static inline Launch* current = nullptr;
  static inline std::array<Coroutine, 1024> coroutines;

  const SimulatedKernel& kernel_;
  void** arguments_;
  SimulatedBlock block_{};
  ucontext_t scheduler_{};
  unsigned round_ = 0;
  unsigned waiting_ = 0;
  bool has_coroutines_ = true;
};

std::string& source_of(nvrtcProgram program) { return *reinterpret_cast<std::string*>(program); }

}  // namespace

// clang-format off
SIMULATED nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = *minor = 0, NVRTC_SUCCESS; }
SIMULATED nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete &source_of(*program), NVRTC_SUCCESS; }
SIMULATED nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) { return *size = source_of(program).size() + 1, NVRTC_SUCCESS; }
SIMULATED nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* binary) { return std::strcpy(binary, source_of(program).c_str()), NVRTC_SUCCESS; }
// clang-format on

SIMULATED nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int,
                                         const char* const*, const char* const*) {
  *program = reinterpret_cast<nvrtcProgram>(new std::string(source));
  return NVRTC_SUCCESS;
}

SIMULATED nvrtcResult nvrtcCompileProgram(nvrtcProgram, int, const char* const*) {
  const Lock lock;
  ++counter("compiles");
  return NVRTC_SUCCESS;
}

SIMULATED CUresult cuModuleLoadData(CUmodule* module, const void* binary) {
  const Lock lock;
  *module = reinterpret_cast<CUmodule>(&modules.emplace_back(Module{static_cast<const char*>(binary)}));
  return has_context() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

SIMULATED CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const Lock lock;
  reinterpret_cast<Module*>(module)->name = name;
  *function = reinterpret_cast<CUfunction>(module);
  return CUDA_SUCCESS;
}

SIMULATED CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                                  unsigned, unsigned, CUstream stream, void** arguments, void**) {
  const Lock lock;
  const Module& module = *reinterpret_cast<Module*>(function);
  if (module.kernel == nullptr) compile_pending_modules();
  const SimulatedKernel& kernel = *module.kernel;
  if (blocks == 0 || threads == 0 || static_cast<int>(threads) > kernel.block_limit) return CUDA_ERROR_INVALID_VALUE;
  std::vector<int64_t> values(kernel.argument_count);
  for (size_t i = 0; i < values.size(); ++i) std::memcpy(&values[i], arguments[i], sizeof(int64_t));
  enqueue(stream, [&kernel, blocks, threads, values]() mutable {
    std::vector<void*> addresses;
    addresses.reserve(values.size());
    for (int64_t& value : values) addresses.push_back(&value);
    Launch launch(kernel, addresses.data(), threads);
    for (unsigned block = blocks; block-- > 0;) launch.run_block(block);
  });
  ++counter("launches");
  return CUDA_SUCCESS;
}

}  // namespace lowbeam::simulator
