#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::ir {

/// What stands in the way of importing or lowering a program. All of it is reported at once, so that a user who mends
/// one thing does not merely meet the next.
class Obstacles {
 public:
  void add(const Origin& origin, const std::string& reason);

  /// Throws if there are any: one sentence for each kind, with the first place where it occurs.
  void report() const;

 private:
  struct Obstacle {
    Origin first;
    std::string reason;
    int64_t repeats = 0;
  };

  std::vector<Obstacle> obstacles_;
};

}  // namespace lowbeam::ir
