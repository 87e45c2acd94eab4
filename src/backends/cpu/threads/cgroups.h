#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lowbeam::cpu {

/// The folders whose limits bind this process: that of its cgroup (version 1 or 2) for a controller such as "cpu", and
/// those above it. `root` is put before every path, for tests.
std::vector<std::string> cgroup_folders(std::string_view controller, const std::string& root);

}  // namespace lowbeam::cpu
