#include "plan/memory.h"

#include <algorithm>

#include "base/checked.h"

namespace lowbeam::plan {
namespace {

constexpr int64_t kAlignment = 64;

/// Estimates a size by giving every atom a moderate value. It only ranks buffers, so it need not be exact.
double typical_value(sym::Expr expr) {
  constexpr int64_t kTypical = 128;
  auto sum = static_cast<double>(expr.constant_term());
  for (const sym::Term& term : expr.terms()) {
    auto value = static_cast<double>(term.coefficient);
    for (const sym::Atom* atom : term.factors) {
      value *= static_cast<double>(std::min(std::max(kTypical, atom->range.min), atom->range.max));
    }
    sum += value;
  }
  return sum;
}

bool insert_if_free(std::vector<Lifetime>& slot, const Lifetime& buffer) {
  const auto next = std::ranges::lower_bound(slot, buffer.first_step, {}, &Lifetime::last_step);
  if (next != slot.end() && next->first_step <= buffer.last_step) return false;
  slot.insert(next, buffer);
  return true;
}

}  // namespace

// First fit, largest buffer first, so that small buffers fill the gaps between the lifetimes of large ones.
MemoryPlan::MemoryPlan(std::vector<Lifetime> lifetimes) {
  std::ranges::stable_sort(lifetimes, std::greater(),
                           [](const Lifetime& buffer) { return typical_value(buffer.bytes); });
  for (const Lifetime& buffer : lifetimes) {
    auto slot = slots_.begin();
    while (slot != slots_.end() && !insert_if_free(*slot, buffer)) ++slot;
    if (slot == slots_.end()) slots_.push_back({buffer});
  }
}

int64_t MemoryPlan::lay_out(const sym::Bindings& sizes, std::span<int64_t> offsets) const {
  int64_t end = 0;
  for (const std::vector<Lifetime>& slot : slots_) {
    int64_t largest = 0;
    for (const Lifetime& buffer : slot) {
      offsets[buffer.buffer] = end;
      largest = std::max(largest, sizes.evaluate(buffer.bytes));
    }
    end = checked_add(end, checked_mul(ceil_quotient(largest, kAlignment), kAlignment));
  }
  return end;
}

}  // namespace lowbeam::plan
