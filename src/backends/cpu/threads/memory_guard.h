#pragma once

#include <cstdint>
#include <string>

namespace lowbeam::cpu {

/// Throws if weights of this size would fill the memory that the process may use. The system would grant them, and
/// kill the process as they are written.
void check_fits_in_memory(int64_t bytes);

/// How much of a machine's memory and swap the process's cgroups let it use. `root` is put before every path, for
/// tests.
int64_t usable_memory(int64_t ram, int64_t swap, const std::string& root = "");

}  // namespace lowbeam::cpu
