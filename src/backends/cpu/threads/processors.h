#pragma once

#include <optional>
#include <string>

namespace lowbeam::cpu {

/// How many threads this process can keep busy: the processors of its affinity mask, capped by its cgroup's quota.
int usable_processors();

/// The tightest CPU quota of the process's cgroup (version 1 or 2) and its ancestors, rounded up to whole processors.
/// `root` is a prefix for every path, for tests.
std::optional<int> cgroup_quota(const std::string& root = "");

}  // namespace lowbeam::cpu
