// NVIDIA's libraries are opened when they are first needed, so that lowbeam loads and runs without them.
#pragma once

#include <string>
#include <vector>

namespace lowbeam::cuda {

/// Folders, such as those of Python's `sys.path`, in which the `nvidia-*` wheels may be installed.
void look_for_wheels_in(std::vector<std::string> folders);

class Library {
 public:
  /// Throws, naming `remedy`, if it is nowhere. It stays loaded.
  Library(std::string file, const std::string& remedy);

  void* handle() const { return handle_; }
  /// Throws if the library lacks it.
  void* function(const char* name) const;

 private:
  std::string file_;
  void* handle_ = nullptr;
};

}  // namespace lowbeam::cuda

#define LOWBEAM_STRINGIFY(name) #name

/// The function of a `Library` that a header declares. Many names are macros for one with a version, which this finds.
#define LOWBEAM_FROM(library, name)                                                                              \
  [] {                                                                                                           \
    static const auto kFound = reinterpret_cast<decltype(&(name))>((library).function(LOWBEAM_STRINGIFY(name))); \
    return kFound;                                                                                               \
  }()
