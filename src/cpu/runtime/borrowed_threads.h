#pragma once

#include <functional>
#include <string>

#include "base/function_ref.h"

namespace lowbeam::cpu {

/// Has up to `threads` threads of another library, the caller among them, each call `work` with a number of its own
/// below that, and waits for them.
using BorrowedThreads = std::function<void(int threads, FunctionRef<void(int thread)> work)>;

/// The threads of the OpenMP runtime that this library, which is loaded already, uses; empty if it uses none.
/// Two sets of threads that each spin while they wait for work would take the cores from each other.
BorrowedThreads open_mp_threads_of(const std::string& library);

}  // namespace lowbeam::cpu
