#include "sym/work_limit.h"

#include <utility>

namespace lowbeam::sym {
namespace {

thread_local WorkLimit* innermost = nullptr;

}  // namespace

WorkLimit::WorkLimit(int64_t steps) : outer_(std::exchange(innermost, this)) { limit_.max = steps; }

WorkLimit::~WorkLimit() { innermost = outer_; }

void WorkLimit::spend(int64_t steps) {
  for (WorkLimit* held = innermost; held != nullptr; held = held->outer_) {
    held->spent_ += steps;
    if (held->spent_ > held->limit_.max) held->limit_.refuse("the arithmetic on the model's sizes");
  }
}

}  // namespace lowbeam::sym
