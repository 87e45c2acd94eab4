#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::writers {

/// The composites that a user wants written out even where the target has them.
class Decompositions {
 public:
  Decompositions() = default;
  /// Throws at a name that is no composite's.
  explicit Decompositions(std::vector<std::string> names);

  bool contains(ir::Value node) const;

 private:
  std::vector<std::string> names_;
};

}  // namespace lowbeam::writers
