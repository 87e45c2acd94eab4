#pragma once

#include <string>

#include "cpu/runtime/thread_pool.h"

namespace lowbeam::cpu {

/// The threads of the OpenMP runtime that this library, which is loaded already, uses; empty if it uses none.
/// Two sets of threads that each spin while they wait for work would take the cores from each other.
BorrowedThreads open_mp_threads_of(const std::string& library);

}  // namespace lowbeam::cpu
