#pragma once

#include <functional>
#include <string>

#include "base/function_ref.h"

namespace lowbeam::cpu {

/// Runs `work` on up to `threads` threads of another library, and waits for them. Each gets a distinct index below
/// `threads`, and the caller is thread 0. Returns false, having done nothing, if those threads should not be used now.
using BorrowedThreads = std::function<bool(int threads, FunctionRef<void(int thread)> work)>;

/// Borrows the threads of the OpenMP runtime that an already loaded library uses. Returns an empty function if it uses
/// none. Two separate pools that both spin while they wait for work would compete for the cores.
///
/// OpenMP waits for every thread at both ends of a loop, which takes a whole time slice if another process occupies
/// that thread's core. The threads are not borrowed while such waits dominate, nor in a forked child, which lacks them.
BorrowedThreads open_mp_threads_of(const std::string& library);

}  // namespace lowbeam::cpu
