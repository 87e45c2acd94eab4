#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/check/loss.h"

namespace lowbeam::check {

/// Something that is wrong, and where.
struct Finding {
  /// "export", "import", "pass NAME", the target's name, or "overflow".
  std::string stage;
  /// The origin of the first operator that diverges.
  ir::Origin origin;
  /// Such as "batch = 1".
  std::string sizes;
  std::string error;
  std::string remedy{};
  /// For an overflow, the modules that cure it in float32.
  std::vector<std::string> keep_float32{};
  /// A few operations that show it, with their inputs as the samples.
  std::optional<Model> reproducer{};
  int64_t reproducer_nodes = 0;

  std::string str() const;
};

/// One call, at one set of sizes.
struct Trial {
  std::string sizes;
  /// "agrees", "rounding", "skipped" or "differs".
  std::string outcome;
  std::string detail;
};

struct Report {
  std::string target;
  /// What the target was compared with.
  std::string reference;
  std::vector<Trial> trials{};
  std::vector<Finding> findings{};
  /// For a model that the options quantize. It has no part in passing, as only the user knows how much is too much.
  std::optional<Loss> loss{};

  /// A report in which nothing could be run has not passed.
  bool passed() const;
  std::string str() const;
};

}  // namespace lowbeam::check
