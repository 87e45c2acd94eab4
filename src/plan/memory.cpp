#include "plan/memory.h"

#include <algorithm>

#include "base/checked.h"

namespace lowbeam::plan {
namespace {

constexpr int64_t kAlignment = 64;

/// Only for ranking buffers, so it need not be exact: every atom stands at a middling value.
double typical_value(sym::Expr expr) {
  constexpr int64_t kMiddling = 128;
  auto sum = static_cast<double>(expr.constant_term());
  for (const sym::Term& term : expr.terms()) {
    auto value = static_cast<double>(term.coefficient);
    for (const sym::Atom* atom : term.factors) {
      value *= static_cast<double>(std::min(std::max(kMiddling, atom->range.min), atom->range.max));
    }
    sum += value;
  }
  return sum;
}

bool insert_if_free(std::vector<Lifetime>& place, const Lifetime& buffer) {
  const auto next = std::ranges::lower_bound(place, buffer.first_step, {}, &Lifetime::last_step);
  if (next != place.end() && next->first_step <= buffer.last_step) return false;
  place.insert(next, buffer);
  return true;
}

}  // namespace

// Largest first, each into the first place that is free for its lifetime: small buffers fill the gaps of large ones.
MemoryPlan::MemoryPlan(std::vector<Lifetime> lifetimes) {
  std::ranges::stable_sort(lifetimes, std::greater(),
                           [](const Lifetime& buffer) { return typical_value(buffer.bytes); });
  for (const Lifetime& buffer : lifetimes) {
    auto place = places_.begin();
    while (place != places_.end() && !insert_if_free(*place, buffer)) ++place;
    if (place == places_.end()) places_.push_back({buffer});
  }
}

int64_t MemoryPlan::lay_out(const sym::Bindings& sizes, std::span<int64_t> offsets) const {
  int64_t end = 0;
  for (const std::vector<Lifetime>& place : places_) {
    int64_t largest = 0;
    for (const Lifetime& buffer : place) {
      offsets[buffer.buffer] = end;
      largest = std::max(largest, sizes.evaluate(buffer.bytes));
    }
    end = checked_add(end, checked_mul(ceil_quotient(largest, kAlignment), kAlignment));
  }
  return end;
}

}  // namespace lowbeam::plan
