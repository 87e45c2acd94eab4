#include "backends/cpu/threads/memory_guard.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>

#include "backends/cpu/threads/cgroups.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam::cpu {
namespace {

/// Where there is no limit, the file is absent, or holds "max" or a huge number.
void cap_by(const std::string& file, int64_t& bytes) {
  if (int64_t limit = 0; std::ifstream(file) >> limit) bytes = std::min(bytes, limit);
}

}  // namespace

int64_t usable_memory(int64_t ram, int64_t swap, const std::string& root) {
  int64_t both = ram + swap;
  for (const std::string& folder : cgroup_folders("memory", root)) {
    cap_by(folder + "/memory.max", ram);
    cap_by(folder + "/memory.swap.max", swap);
    cap_by(folder + "/memory.limit_in_bytes", ram);
    cap_by(folder + "/memory.memsw.limit_in_bytes", both);
  }
  return std::min(both, ram + swap);
}

int64_t usable_memory() {
  struct sysinfo machine {};
  sysinfo(&machine);
  return usable_memory(static_cast<int64_t>(machine.totalram * machine.mem_unit),
                       static_cast<int64_t>(machine.totalswap * machine.mem_unit));
}

void check_fits_in_memory(int64_t bytes) {
  const int64_t memory = usable_memory();
  if (bytes <= memory - memory / 10) return;  // a tenth is left for everything else
  fail("the weights take {}, and this process may use {} of memory; give a memory limit, to read them as they are used",
       in_byte_units(bytes), in_byte_units(memory));
}

}  // namespace lowbeam::cpu
