#include "backends/cpu/threads/cgroups.h"

#include <fmt/core.h>

#include <fstream>

namespace lowbeam::cpu {

std::vector<std::string> cgroup_folders(std::string_view controller, const std::string& root) {
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is id:controllers:path, with no controllers in version 2.
  for (std::string id, controllers, path;
       std::getline(std::getline(std::getline(groups, id, ':'), controllers, ':'), path);) {
    const bool is_listed = fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) != std::string::npos;
    if (!controllers.empty() && !is_listed) continue;
    const std::string mount = fmt::format("{}/sys/fs/cgroup/{}", root, is_listed ? controller : "");
    // A container may have its own group mounted at the top, so the walk goes all the way up.
    for (size_t end = path.size(); end != std::string::npos;
         end = end == 0 ? std::string::npos : path.rfind('/', end - 1)) {
      folders.push_back(mount + path.substr(0, end));
    }
  }
  return folders;
}

}  // namespace lowbeam::cpu
