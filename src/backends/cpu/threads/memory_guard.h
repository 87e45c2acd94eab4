#pragma once

#include <cstdint>
#include <string>

namespace lowbeam::cpu {

/// Throws if weights of this size would fill the memory that the process may use. The system would overcommit, and then
/// kill the process while the weights are written.
void check_fits_in_memory(int64_t bytes);

/// How much of a machine's memory and swap the process's cgroups let it use. Tests prefix every path with `root`.
int64_t usable_memory(int64_t ram, int64_t swap, const std::string& root = "");
/// The same for this machine.
int64_t usable_memory();

}  // namespace lowbeam::cpu
