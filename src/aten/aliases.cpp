#include "aten/aliases.h"

#include "base/error.h"

namespace lowbeam::aten {

Aliases::Name& Aliases::find(const std::string& name) {
  Name& entry = names_[name];
  if (entry.memory == nullptr) entry.memory = &memories_[name];
  return entry;
}

void Aliases::add_external(const std::string& name) { find(name).memory->is_external = true; }

void Aliases::add_view(const std::string& name, const std::string& base) { names_[name] = find(base); }

void Aliases::write(const std::string& name) {
  Name& entry = find(name);
  if (entry.memory->is_external) fail("writing to an input or a buffer is not supported; return the new value instead");
  entry.writes_seen = ++entry.memory->writes;
}

void Aliases::check_readable(const std::string& name) const {
  const auto entry = names_.find(name);
  if (entry != names_.end() && entry->second.writes_seen != entry->second.memory->writes) {
    fail(
        "it reads a tensor that was changed in place through a view, which is not supported; compute a new tensor "
        "instead");
  }
}

}  // namespace lowbeam::aten
