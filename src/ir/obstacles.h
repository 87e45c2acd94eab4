#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "ir/graph.h"

namespace lowbeam::ir {

/// One operator, and one reason.
struct Obstacle {
  std::vector<Origin> places;
  std::string reason;
};

/// What stands in the way of importing or lowering a program. All of it is reported at once, so that a user who mends
/// one thing does not merely meet the next.
class Obstacles {
 public:
  void add(const Origin& origin, const std::string& reason);

  const std::vector<Obstacle>& all() const { return obstacles_; }

  /// Throws `Obstructed` if there are any: one sentence for each, with the first place where it occurs.
  void report() const;

 private:
  std::vector<Obstacle> obstacles_;
};

class Obstructed : public Error {
 public:
  /// What the importer made of the rest of a program.
  struct Remains {
    /// What an operator could not give is a further input, and what it would have read is a further output.
    Graph graph;
    size_t true_inputs;
  };

  Obstructed(const std::string& message, std::vector<Obstacle> found, std::optional<Remains> rest = std::nullopt)
      : Error(message), obstacles(std::move(found)), remains(std::move(rest)) {}

  std::vector<Obstacle> obstacles;
  std::optional<Remains> remains;
};

}  // namespace lowbeam::ir
