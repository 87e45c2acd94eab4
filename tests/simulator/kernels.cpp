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

/// Runs the threads of a launch, as coroutines if they wait for each other. One warp at a time runs up to the block's
/// next barrier, and the order is reversed after each, so that a missing barrier shows.
class Launch {
 public:
  Launch(const SimulatedKernel& kernel, void** arguments, unsigned threads) : kernel_(kernel), arguments_(arguments) {
    block_.size.x = threads;
    block_.barrier = [] { current->wait(State::kAtBarrier); };
    block_.exchange = exchange;
    current = this;
  }

  void run_block(unsigned index) {
    const unsigned warps = block_.size.x / kLanes;
    block_.index.x = index;
    for (unsigned round = 0;; ++round) {
      unsigned waiting = 0;
      for (unsigned i = 0; i < warps; ++i) {
        waiting += run_warp(round % 2 == 0 ? warps - 1 - i : i, round == 0) == State::kAtBarrier ? 1 : 0;
      }
      if (waiting == 0) return;
      require(waiting == warps, "all threads of a block reach a barrier, or none");
    }
  }

  static constexpr unsigned kLanes = 32;

 private:
  enum class State : uint8_t { kAtExchange, kAtBarrier, kFinished };

  struct Coroutine {
    ucontext_t context;
    State state;
    std::array<char, 64 << 10> stack;
  };

  State run_warp(unsigned warp, bool is_new) {
    const unsigned last = (warp + 1) * kLanes - 1;
    for (;; is_new = false, ++exchanges_) {
      for (unsigned i = 0; i < kLanes; ++i) {
        const unsigned thread = is_new || exchanges_ % 2 == 0 ? last - i : warp * kLanes + i;
        block_.thread.x = thread;
        has_coroutine_ = !is_new || i == 0 || coroutines[last].state != State::kFinished;
        if (!has_coroutine_) {
          kernel_.run(&block_, arguments_);
          coroutines[thread].state = State::kFinished;
          continue;
        }
        if (is_new) make_coroutine(coroutines[thread]);
        coroutines[thread].state = State::kFinished;
        swapcontext(&scheduler_, &coroutines[thread].context);
      }
      const State state = coroutines[last].state;
      for (unsigned i = 0; i < kLanes; ++i)
        require(coroutines[last - i].state == state, "a warp's lanes wait together");
      if (state != State::kAtExchange) return state;
    }
  }

  void make_coroutine(Coroutine& own) {
    getcontext(&own.context);
    own.context.uc_stack = {own.stack.data(), 0, own.stack.size()};
    own.context.uc_link = &scheduler_;
    makecontext(
        &own.context, [] { current->kernel_.run(&current->block_, current->arguments_); }, 0);
  }

  void wait(State state) {
    require(has_coroutine_, "a warp's lanes wait together");
    Coroutine& own = coroutines[block_.thread.x];
    own.state = state;
    swapcontext(&own.context, &scheduler_);
  }

  // There are two sets of messages, since a lane sends its next one before the others have read the last.
  static const SimulatedMessage* exchange(SimulatedMessage own) {
    std::array<SimulatedMessage, kLanes>& messages = current->messages_[current->exchanges_ % 2];
    messages[current->block_.thread.x % kLanes] = own;
    current->wait(State::kAtExchange);
    return messages.data();
  }

  static inline Launch* current = nullptr;
  static inline std::array<Coroutine, 1024> coroutines;

  const SimulatedKernel& kernel_;
  void** arguments_;
  SimulatedBlock block_{};
  ucontext_t scheduler_{};
  std::array<std::array<SimulatedMessage, kLanes>, 2> messages_{};
  unsigned exchanges_ = 0;
  bool has_coroutine_ = true;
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

SIMULATED CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
  const Lock lock;
  const unsigned blocks = config->gridDimX;
  const unsigned threads = config->blockDimX;
  require(threads % Launch::kLanes == 0, "a block has whole warps");
  const Module& module = *reinterpret_cast<Module*>(function);
  require(config->numAttrs == 0 || module.source.find("follow_earlier_kernels();") != std::string::npos,
          "a kernel that starts early waits for the one ahead of it");
  if (only_plans()) return CUDA_SUCCESS;
  if (module.kernel == nullptr) compile_pending_modules();
  const SimulatedKernel& kernel = *module.kernel;
  if (blocks == 0 || threads == 0 || static_cast<int>(threads) > kernel.block_limit) return CUDA_ERROR_INVALID_VALUE;
  std::vector<int64_t> values(kernel.argument_count);
  for (size_t i = 0; i < values.size(); ++i) std::memcpy(&values[i], arguments[i], sizeof(int64_t));
  enqueue(config->hStream, [&kernel, blocks, threads, values]() mutable {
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
