#pragma once

#include <functional>
#include <string>

#include "base/function_ref.h"

namespace lowbeam::cpu {

/// Has up to `threads` threads of another library, the caller among them as number 0, each call `work` with a number of
/// its own below that, and waits for them. Returns false, having done nothing, when those threads had better not be
/// used.
using BorrowedThreads = std::function<bool(int threads, FunctionRef<void(int thread)> work)>;

/// The threads of the OpenMP runtime that this library, which is loaded already, uses; empty if it uses none.
/// Two sets of threads that each spin while they wait for work would take the cores from each other.
///
/// OpenMP waits for every thread at both ends of a loop, which takes a whole time slice where another process has that
/// thread's core. While such waits dominate, the threads are not lent. Nor are they in a forked child, which lacks
/// them.
BorrowedThreads open_mp_threads_of(const std::string& library);

}  // namespace lowbeam::cpu
