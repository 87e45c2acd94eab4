#include "backends/cpu/threads/processors.h"

#include <sched.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <thread>

#include "backends/cpu/threads/cgroups.h"
#include "base/checked.h"

namespace lowbeam::cpu {
namespace {

int processors_in_affinity_mask() {
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

/// An unlimited quota reads "max" in version 2, and -1 in version 1.
std::optional<int> quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(ceil_quotient(quota, period), INT_MAX));
}

}  // namespace

std::optional<int> cgroup_quota(const std::string& root) {
  std::optional<int> tightest;
  for (const std::string& folder : cgroup_folders("cpu", root)) {
    if (const std::optional<int> quota = quota_in(folder)) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

int usable_processors() { return std::min(processors_in_affinity_mask(), cgroup_quota().value_or(INT_MAX)); }

}  // namespace lowbeam::cpu
