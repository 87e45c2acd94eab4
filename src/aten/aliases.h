#pragma once

#include <string>
#include <unordered_map>

namespace lowbeam::aten {

/// Which of a program's tensors may share memory in PyTorch. Values in the IR share none, so an in-place operator can
/// be replaced by its functional form exactly when no other name for that memory is read afterwards.
class Aliases {
 public:
  /// Memory that outlives the call: an input's or a weight's.
  void add_external(const std::string& name);
  void add_view(const std::string& name, const std::string& base);

  /// Throws if the memory is external.
  void write(const std::string& name);
  /// Throws if its memory has been written to through another name.
  void check_readable(const std::string& name) const;

 private:
  struct Memory {
    bool is_external = false;
    int writes = 0;
  };
  struct Name {
    Memory* memory = nullptr;
    int writes_seen = 0;
  };

  Name& find(const std::string& name);

  std::unordered_map<std::string, Memory> memories_;
  std::unordered_map<std::string, Name> names_;
};

}  // namespace lowbeam::aten
