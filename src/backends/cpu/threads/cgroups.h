#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lowbeam::cpu {

/// The directories whose limits apply to this process: that of its cgroup (version 1 or 2) for a controller such as
/// "cpu", and its ancestors. `root` is a prefix for every path, for tests.
std::vector<std::string> cgroup_folders(std::string_view controller, const std::string& root);

}  // namespace lowbeam::cpu
