#pragma once

#include <cstdint>

#include "base/limits.h"

namespace lowbeam::sym {

/// While a `WorkLimit` lives, this thread's arithmetic on sizes throws once it has taken too many steps. A short text
/// can expand to large polynomials many times over, so any code that reads sizes from a file holds one.
///
/// A step is a term or a factor of an expression that is new or large, or 32 characters of a new operation. Steps
/// therefore bound both time and memory, while the small sizes that recur in every layer cost nothing.
class WorkLimit {
 public:
  explicit WorkLimit(int64_t steps = limits::kSizeWork.max);
  ~WorkLimit();
  WorkLimit(const WorkLimit&) = delete;
  WorkLimit& operator=(const WorkLimit&) = delete;

  /// Counts against every limit that this thread holds.
  static void spend(int64_t steps);

 private:
  WorkLimit* outer_;
  Limit limit_ = limits::kSizeWork;
  int64_t spent_ = 0;
};

}  // namespace lowbeam::sym
