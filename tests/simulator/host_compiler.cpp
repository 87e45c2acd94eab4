#include "simulator/host_compiler.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <xxhash.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "simulator/machine.h"

namespace lowbeam::simulator {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSimulatorHeaders = LOWBEAM_ROOT "/tests/simulator";
constexpr const char* kDeviceHeaders = LOWBEAM_ROOT "/src/backends/cuda/codegen/device";
// Linking against the standard libraries would double the time for a small kernel.
constexpr const char* kFlags =
    "-std=c++17 -w -shared -fPIC -Wl,-Bsymbolic -fno-gnu-unique -ffp-contract=off -fsanitize=alignment,bounds "
    "-fsanitize-undefined-trap-on-error -nostdlib -lm -lgcc";
constexpr const char* kPrologue = "#include \"dialect.cuh\"\n";

/// The target, configuration and version of the compiler.
std::string compiler_identity() {
  FILE* pipe = popen("LC_ALL=C '" LOWBEAM_HOST_COMPILER "' -v 2>&1", "r");  // NOLINT(bugprone-command-processor)
  require(pipe != nullptr, "the host compiler starts");
  std::string text;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) text += static_cast<char>(c);
  pclose(pipe);
  return text;
}

/// Everything that a compiled kernel depends on, except its own source. It holds no path of the source tree, so that
/// clones share the cache.
std::string toolchain_key() {
  std::set headers = {fs::path(kSimulatorHeaders) / "block.h", fs::path(kSimulatorHeaders) / "dialect.cuh"};
  headers.insert(fs::directory_iterator(kDeviceHeaders), {});
  std::ostringstream key;
  key << compiler_identity() << kFlags << kPrologue;
  for (const fs::path& header : headers) key << header.filename() << std::ifstream(header).rdbuf();
  return key.str();
}

/// The module's source, and an entry point for it. Both are named by the macros `SIMULATED_KERNEL` and
/// `SIMULATED_ENTRY`, so that one library can hold several kernels of the same name.
std::string host_source(const Module& module) {
  constexpr std::string_view kBounds = "__launch_bounds__(";
  const size_t bounds = module.source.find(kBounds);
  return fmt::format(
      "#define {0} SIMULATED_KERNEL\n{1}#undef {0}\n"
      "extern \"C\" const SimulatedKernel SIMULATED_ENTRY = simulated<SIMULATED_KERNEL>(SIMULATED_KERNEL, {2});\n",
      module.name, module.source,
      bounds == std::string::npos ? 1024 : std::stoi(module.source.substr(bounds + kBounds.size())));
}

std::string digest_of(const Module& module) {
  static const std::string toolchain = toolchain_key();
  const std::string key = toolchain + host_source(module);
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

fs::path cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "lowbeam/simulator"), {"HOME", ".cache/lowbeam/simulator"}}) {
    if (const char* folder = std::getenv(variable); folder != nullptr && *folder != 0) return fs::path(folder) / below;
  }
  return LOWBEAM_SIMULATOR_CACHE;
}

/// Returns null if the library is missing or does not load.
const SimulatedKernel* load_kernel(const fs::path& library, const std::string& digest) {
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  return handle == nullptr ? nullptr : static_cast<const SimulatedKernel*>(dlsym(handle, ("entry_" + digest).c_str()));
}

/// A new private folder. It is inside the cache if that is writable, since a rename cannot cross file systems.
fs::path make_work_folder(const fs::path& cache) {
  std::error_code ignored;
  fs::create_directories(cache, ignored);
  std::string path = cache / "compiling-XXXXXX";
  if (mkdtemp(path.data()) != nullptr) return path;
  path = fs::temp_directory_path() / "lowbeam-kernels-XXXXXX";
  require(mkdtemp(path.data()) != nullptr, "a temporary folder can be made");
  return path;
}

/// The keys of `modules` are their digests. Returns the library's path.
fs::path compile_library(const std::multimap<std::string, Module*>& modules, const fs::path& folder) {
  std::ofstream file(folder / "kernels.cpp");
  file << kPrologue;
  for (auto entry = modules.begin(); entry != modules.end(); entry = modules.upper_bound(entry->first)) {
    file << fmt::format("#define SIMULATED_KERNEL kernel_{0}\n#define SIMULATED_ENTRY entry_{0}\n", entry->first)
         << host_source(*entry->second) << "#undef SIMULATED_KERNEL\n#undef SIMULATED_ENTRY\n";
  }
  file.close();
  const std::string command =
      fmt::format("'{0}' -I'{1}' -I'{2}' '{3}/kernels.cpp' {4} -o '{3}/kernels.so'", LOWBEAM_HOST_COMPILER,
                  kSimulatorHeaders, kDeviceHeaders, folder.native(), kFlags);
  require(std::system(command.c_str()) == 0, "kernels compile");  // NOLINT(bugprone-command-processor)
  return folder / "kernels.so";
}

}  // namespace

// Which kernels are compiled together depends on the order of the tests, so the cache has an entry for each kernel: a
// hard link to a library that contains it.
void compile_for_host(std::span<Module* const> modules) {
  const fs::path cache = cache_folder();
  std::multimap<std::string, Module*> misses;
  for (Module* module : modules) {
    const std::string digest = digest_of(*module);
    module->kernel = load_kernel(cache / (digest + ".so"), digest);
    if (module->kernel == nullptr) misses.emplace(digest, module);
  }
  if (misses.empty()) return;

  const fs::path folder = make_work_folder(cache);
  const fs::path library = compile_library(misses, folder);
  std::error_code ignored;
  for (const auto& [digest, module] : misses) {
    module->kernel = load_kernel(library, digest);
    require(module->kernel != nullptr, "compiled kernels load");
    fs::create_hard_link(library, folder / digest, ignored);
    fs::rename(folder / digest, cache / (digest + ".so"), ignored);
  }
  fs::remove_all(folder, ignored);
}

}  // namespace lowbeam::simulator
