#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "formats/exported_program.h"

namespace lowbeam::aten {

/// Finds the calls that a graph's outputs and side effects need. Dead calls are never imported, so they may use
/// unsupported operators.
class Liveness {
 public:
  explicit Liveness(const formats::RecordedGraph& graph);

  /// The live calls, in program order.
  const std::vector<const formats::Call*>& calls() const { return calls_; }
  bool contains(const std::string& name) const { return names_.contains(name); }
  bool contains_any(const formats::Argument& argument) const;

 private:
  void mark(const formats::Argument& argument);

  std::vector<const formats::Call*> calls_;
  std::unordered_set<std::string> names_;
};

}  // namespace lowbeam::aten
