#pragma once

#include <cstdint>
#include <limits>

namespace lowbeam::sym {

/// Stands for infinity at the upper end of a range, and negated at the lower end.
inline constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

/// The closed interval [min, max] of integers. Interval arithmetic is conservative: a result may be wider than needed.
struct Range {
  int64_t min = -kUnbounded;
  int64_t max = kUnbounded;

  static Range exactly(int64_t value) { return {value, value}; }
  bool contains(int64_t value) const { return (min <= value || min == -kUnbounded) && value <= max; }
  bool operator==(const Range&) const = default;
};

Range operator+(Range a, Range b);
Range operator*(Range a, Range b);
Range floor_div(Range a, Range b);
Range mod(Range a, Range b);

}  // namespace lowbeam::sym
