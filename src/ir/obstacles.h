#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "ir/graph.h"

namespace lowbeam::ir {

/// An operator that cannot be compiled, with the reason and every place where it occurs.
struct Obstacle {
  std::vector<Origin> places;
  std::string reason;
};

/// Collects the errors found while importing or lowering a program. They are reported together, so that a user need not
/// fix them one compilation at a time.
class Obstacles {
 public:
  void add(const Origin& origin, const std::string& reason);

  const std::vector<Obstacle>& all() const { return obstacles_; }

  /// Throws `Obstructed` if there are any obstacles. Its message has a sentence for each, with its first occurrence.
  void report() const;

 private:
  std::vector<Obstacle> obstacles_;
};

/// The error that lists a program's obstacles.
class Obstructed : public Error {
 public:
  /// The part of the program that could be imported.
  struct Remains {
    /// The results of the operators that failed are extra inputs, and their operands are extra outputs.
    Graph graph;
    /// The number of leading inputs that are the program's own.
    size_t true_inputs;
  };

  Obstructed(const std::string& message, std::vector<Obstacle> found, std::optional<Remains> rest = std::nullopt)
      : Error(message), obstacles(std::move(found)), remains(std::move(rest)) {}

  std::vector<Obstacle> obstacles;
  std::optional<Remains> remains;
};

}  // namespace lowbeam::ir
