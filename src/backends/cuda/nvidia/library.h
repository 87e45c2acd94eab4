// NVIDIA's libraries are opened when they are first needed, so that lowbeam loads and runs without them.
#pragma once

#include <string>
#include <vector>

namespace lowbeam::cuda {

/// Sets the folders, such as those of Python's `sys.path`, in which the `nvidia-*` wheels may be installed.
void look_for_wheels_in(std::vector<std::string> folders);

class Library {
 public:
  /// Throws an error that includes `remedy` if the library is not found. It is never unloaded.
  Library(std::string file, const std::string& remedy);

  /// Also opens a file in this library's folder, if it is there, so that the library finds it by its bare name.
  void open_neighbour(const std::string& file) const;

  void* handle() const { return handle_; }
  /// Throws if the library has no such function.
  void* function(const char* name) const;

 private:
  std::string file_;
  void* handle_ = nullptr;
};

}  // namespace lowbeam::cuda

#define LOWBEAM_STRINGIFY(name) #name

/// Looks up in a `Library` a function that a header declares. Many names are macros for a versioned symbol, so the name
/// is expanded first.
#define LOWBEAM_FROM(library, name)                                                                              \
  [] {                                                                                                           \
    static const auto kFound = reinterpret_cast<decltype(&(name))>((library).function(LOWBEAM_STRINGIFY(name))); \
    return kFound;                                                                                               \
  }()
