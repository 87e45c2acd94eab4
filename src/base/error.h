#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace lowbeam {

/// Bad input. The message is one sentence that names the place, the values and, if there is one, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The inputs differ from those that the program was exported for. Exporting it again with them may help.
class Mismatch : public Error {
 public:
  using Error::Error;
};

/// Inputs that share memory, though the program writes to one of them.
class SharedInputs : public Error {
 public:
  using Error::Error;
};

/// A matrix is singular, or otherwise unfit for a factorization.
class LinAlgError : public Error {
 public:
  using Error::Error;
};

/// The caller stopped a call. This is not an `Error`, so that no handler mistakes it for a fault in the model.
class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("the call was interrupted") {}
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void mismatch(fmt::format_string<Args...> format, Args&&... args) {
  throw Mismatch(fmt::format(format, std::forward<Args>(args)...));
}

/// A broken invariant: lowbeam's fault, not the user's.
template <class... Args>
[[noreturn]] void bug(fmt::format_string<Args...> format, Args&&... args) {
  throw Error("this is a bug in lowbeam, please report it: " + fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace lowbeam
