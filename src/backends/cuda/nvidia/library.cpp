#include "backends/cuda/nvidia/library.h"

#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam::cuda {
namespace {

namespace fs = std::filesystem;

std::mutex wheels_mutex;
std::vector<std::string> wheel_folders;

std::vector<fs::path> folders_in(const fs::path& parent) {
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(parent, error), end; !error && entry != end; entry.increment(error)) {
    folders.push_back(entry->path());
  }
  return folders;
}

/// The folders in which wheels may be installed: those given to `look_for_wheels_in`, the one whose `lowbeam/bin` holds
/// this program, those of the Python environment whose `bin` holds it, and those of the active environment.
std::vector<fs::path> package_folders() {
  const std::lock_guard lock(wheels_mutex);
  std::vector<fs::path> folders(wheel_folders.begin(), wheel_folders.end());
  std::error_code error;
  const char* active = std::getenv("VIRTUAL_ENV");
  const fs::path above = fs::read_symlink("/proc/self/exe", error).parent_path().parent_path();
  if (above.filename() == "lowbeam") folders.push_back(above.parent_path());
  for (const fs::path& environment : {above, fs::path(active == nullptr ? "" : active)}) {
    if (!environment.is_absolute()) continue;
    for (const fs::path& python : folders_in(environment / "lib")) {
      if (python.filename().string().starts_with("python")) folders.push_back(python / "site-packages");
    }
  }
  return folders;
}

/// Wheels come first, since PyTorch will load their versions. A bare name leaves the search to the system's loader.
std::vector<fs::path> candidates_for(const std::string& file) {
  std::vector<fs::path> paths;
  for (const fs::path& packages : package_folders()) {
    for (const fs::path& wheel : folders_in(packages / "nvidia")) paths.push_back(wheel / "lib" / file);
  }
  paths.emplace_back(file);
  for (const char* toolkit : {static_cast<const char*>(std::getenv("CUDA_HOME")), "/usr/local/cuda"}) {
    if (toolkit != nullptr && *toolkit != 0) paths.push_back(fs::path(toolkit) / "lib64" / file);
  }
  return paths;
}

}  // namespace

void look_for_wheels_in(std::vector<std::string> folders) {
  const std::lock_guard lock(wheels_mutex);
  wheel_folders = std::move(folders);
}

Library::Library(std::string file, const std::string& remedy) : file_(std::move(file)) {
  constexpr int kMode = RTLD_NOW | RTLD_LOCAL;
  if (const char* folder = std::getenv("LOWBEAM_CUDA_PATH"); folder != nullptr && *folder != 0) {
    handle_ = dlopen((fs::path(folder) / file_).c_str(), kMode);
    if (handle_ == nullptr) fail("cannot open {} in LOWBEAM_CUDA_PATH: {}", file_, printable(dlerror()));
    return;
  }
  handle_ = dlopen(file_.c_str(), kMode | RTLD_NOLOAD);
  std::string cause = "it was not found";
  for (const fs::path& path : candidates_for(file_)) {
    if (handle_ != nullptr) return;
    handle_ = dlopen(path.c_str(), kMode);
    std::error_code error;
    if (handle_ == nullptr && path.has_parent_path() && fs::exists(path, error)) cause = printable(dlerror());
  }
  if (handle_ == nullptr) fail("the CUDA engine needs {}, but {}; {}", file_, cause, remedy);
}

void Library::open_neighbour(const std::string& file) const {
  std::array<char, PATH_MAX> folder{};
  if (dlinfo(handle_, RTLD_DI_ORIGIN, folder.data()) == 0)
    dlopen((fs::path(folder.data()) / file).c_str(), RTLD_NOW | RTLD_LOCAL);
}

void* Library::function(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("{} is too old, as it lacks {}; upgrade it", file_, name);
  return address;
}

}  // namespace lowbeam::cuda
