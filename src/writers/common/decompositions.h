#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::writers {

/// The composites that the user wants decomposed even if the target supports them.
class Decompositions {
 public:
  Decompositions() = default;
  /// Throws if a name is not that of a composite.
  explicit Decompositions(std::vector<std::string> names);

  bool contains(ir::Value node) const;

 private:
  std::vector<std::string> names_;
};

}  // namespace lowbeam::writers
