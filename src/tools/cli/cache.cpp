#include <fmt/core.h>

#include "base/text.h"
#include "formats/disk_cache.h"
#include "tools/cli/commands.h"

namespace lowbeam::cli {

void show_cache(const Arguments& arguments) {
  using formats::DiskCache;
  fmt::print("{}, limited to {}\n", printable(DiskCache::folder().string()), in_byte_units(DiskCache::limit()));
  for (const std::string_view section : DiskCache::kSections) {
    const DiskCache cache(section);
    if (arguments.cache_action == "clear") cache.clear();
    const std::vector<DiskCache::Entry> entries = cache.entries();
    int64_t size = 0;
    for (const DiskCache::Entry& entry : entries) size += entry.size;
    const std::string obstacle = cache.obstacle();
    fmt::print("  {}: {}, {}{}\n", section, counted(std::ssize(entries), "file"), in_byte_units(size),
               obstacle.empty() ? "" : "; not in use, as " + obstacle);
  }
}

}  // namespace lowbeam::cli
