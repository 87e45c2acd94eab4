#include "ir/obstacles.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam::ir {

void Obstacles::add(const Origin& origin, const std::string& reason) {
  const auto same = std::ranges::find_if(
      obstacles_, [&](const Obstacle& o) { return o.first.op == origin.op && o.reason == reason; });
  if (same == obstacles_.end()) {
    obstacles_.push_back({origin, reason});
  } else {
    ++same->repeats;
  }
}

void Obstacles::report() const {
  const auto sentence = [](const Obstacle& obstacle) {
    const std::string more = obstacle.repeats == 0 ? "" : " and " + counted(obstacle.repeats, "more place");
    return fmt::format("{}{}: {}", obstacle.first.str(), more, obstacle.reason);
  };
  if (obstacles_.empty()) return;
  if (obstacles_.size() == 1) throw Error(sentence(obstacles_.front()));
  fail("{} stand in the way:\n  {}", counted(std::ssize(obstacles_), "obstacle"), join(obstacles_, sentence, "\n  "));
}

}  // namespace lowbeam::ir
