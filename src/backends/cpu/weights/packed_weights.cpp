#include "backends/cpu/weights/packed_weights.h"

#include "backends/cpu/threads/memory_guard.h"
#include "backends/cpu/weights/packing.h"
#include "base/checked.h"

namespace lowbeam::cpu {

Weights::Weights(const Plan& plan, const std::function<Tensor(const ir::Weight&)>& source, PoolHandle& pool)
    : plan_(plan) {
  int64_t total = 0;
  for (const WeightBuffer& buffer : plan.weights) total = checked_add(total, stored_size(plan, buffer));
  check_fits_in_memory(total);
  const Bytes all = Bytes::allocate(total);
  int64_t used = 0;
  for (const WeightBuffer& buffer : plan.weights) {
    used += memory_.emplace_back(all.slice(used, stored_size(plan, buffer))).size();
    set(memory_.size() - 1, source(buffer.weight), pool);
  }
}

void Weights::set(size_t index, const Tensor& elements, PoolHandle& pool) {
  store(plan_, plan_.weights[index], elements, memory_[index], pool);
}

void Weights::place(std::span<std::byte*> buffers) const {
  for (size_t i = 0; i < memory_.size(); ++i) buffers[plan_.weights[i].buffer] = memory_[i].data();
}

Tensor Weights::read_back(size_t index) const { return read_stored(plan_, plan_.weights[index], memory_[index]); }

}  // namespace lowbeam::cpu
