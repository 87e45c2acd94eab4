#include "backends/cuda/nvidia/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "backends/cuda/nvidia/driver.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/disk_cache.h"

#define LOWBEAM_NVRTC(name, ...) check_nvrtc(LOWBEAM_FROM(nvrtc(), name)(__VA_ARGS__), #name)

namespace lowbeam::cuda {
namespace {

#include "device_headers.inc"  // kHeaderNames and kHeaderTexts

void check_nvrtc(nvrtcResult status, const char* call) {
  if (status != NVRTC_SUCCESS) fail("{} failed: {}", call, LOWBEAM_FROM(nvrtc(), nvrtcGetErrorString)(status));
}

std::string log_of(nvrtcProgram program) {
  size_t size = 0;
  LOWBEAM_NVRTC(nvrtcGetProgramLogSize, program, &size);
  std::string log(size, '\0');
  LOWBEAM_NVRTC(nvrtcGetProgramLog, program, log.data());
  return log.substr(0, log.find('\0'));
}

class Compiler {
 public:
  // A fused multiply-add would round once where PyTorch rounds twice.
  explicit Compiler(int architecture)
      : architecture_(architecture),
        options_{fmt::format("--gpu-architecture=sm_{}", architecture), "--std=c++17", "--fmad=false",
                 "--device-as-default-execution-space", "--minimal"} {
    int major = 0;
    int minor = 0;
    LOWBEAM_NVRTC(nvrtcVersion, &major, &minor);
    key_prefix_ = fmt::format("{}.{} {}\n{}", major, minor, join(options_, std::identity(), " "),
                              join(kHeaderTexts, std::identity(), ""));
  }

  std::string binary_of(const Source& source) const {
    const formats::DiskCache cache("kernels");
    const std::string name = formats::DiskCache::name_for(key_prefix_ + source.text);
    if (std::optional<std::string> binary = cache.read(name)) {
      cache.note_use(name);
      return std::move(*binary);
    }
    std::string binary = compile(source);
    cache.write(name, binary);
    return binary;
  }

 private:
  std::string compile(const Source& source) const {
    nvrtcProgram program = nullptr;
    LOWBEAM_NVRTC(nvrtcCreateProgram, &program, source.text.c_str(), "kernel.cu", kHeaderNames.size(),
                  kHeaderTexts.data(), kHeaderNames.data());
    const std::shared_ptr<void> owner(program, [](nvrtcProgram own) {
      LOWBEAM_FROM(nvrtc(), nvrtcDestroyProgram)(&own);
    });
    std::vector<const char*> options;
    options.reserve(options_.size());
    for (const std::string& option : options_) options.push_back(option.c_str());
    const nvrtcResult status = LOWBEAM_FROM(nvrtc(), nvrtcCompileProgram)(program, options.size(), options.data());
    if (status == NVRTC_ERROR_COMPILATION) bug("a kernel does not compile:\n{}\n{}", log_of(program), source.text);
    if (status != NVRTC_SUCCESS) fail("NVRTC cannot compile for sm_{}: {}", architecture_, printable(log_of(program)));
    size_t size = 0;
    LOWBEAM_NVRTC(nvrtcGetCUBINSize, program, &size);
    std::string binary(size, '\0');
    LOWBEAM_NVRTC(nvrtcGetCUBIN, program, binary.data());
    return binary;
  }

  int architecture_;
  std::vector<std::string> options_;
  /// Everything that a binary depends on, except its own source.
  std::string key_prefix_;
};

}  // namespace

std::vector<std::string> compile(std::span<const Source> sources, int architecture) {
  if (architecture < kOldestArchitecture) {
    fail("lowbeam needs sm_{} or later, not sm_{}", kOldestArchitecture, architecture);
  }
  if (sources.empty()) return {};
  const Compiler compiler(architecture);
  std::vector<std::string> binaries(sources.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < sources.size(); i = next++) binaries[i] = compiler.binary_of(sources[i]);
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(sources.size(), std::thread::hardware_concurrency())) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return binaries;
}

}  // namespace lowbeam::cuda
