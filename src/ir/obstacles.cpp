#include "ir/obstacles.h"

#include <algorithm>
#include <span>

#include "base/text.h"

namespace lowbeam::ir {

void Obstacles::add(const Origin& origin, const std::string& reason) {
  constexpr int64_t kMaxCompared = 1000;  // avoids quadratic time when nearly every call fails
  const auto end = obstacles_.begin() + std::min(std::ssize(obstacles_), kMaxCompared);
  const auto same = std::find_if(obstacles_.begin(), end,
                                 [&](const Obstacle& o) { return o.places[0].op == origin.op && o.reason == reason; });
  if (same == end) {
    obstacles_.push_back({{origin}, reason});
  } else {
    same->places.push_back(origin);
  }
}

void Obstacles::report() const {
  const auto sentence = [](const Obstacle& obstacle) {
    const int64_t repeats = std::ssize(obstacle.places) - 1;
    const std::string more = repeats == 0 ? "" : " and " + counted(repeats, "more place");
    return fmt::format("{}{}: {}", obstacle.places[0].str(), more, obstacle.reason);
  };
  if (obstacles_.empty()) return;
  if (obstacles_.size() == 1) throw Obstructed(sentence(obstacles_.front()), obstacles_);
  throw Obstructed(fmt::format("{} stand in the way:\n  {}", counted(std::ssize(obstacles_), "obstacle"),
                               join(obstacles_, sentence, "\n  ")),
                   obstacles_);
}

}  // namespace lowbeam::ir
