#include "backends/cpu/weights/shared_weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <compare>
#include <map>
#include <mutex>
#include <set>

#include "backends/cpu/threads/memory_guard.h"
#include "backends/cpu/weights/checksums.h"
#include "backends/cpu/weights/packing.h"

namespace lowbeam::cpu {
namespace {

struct Key {
  Checksum bytes;
  DType dtype;
  Extents shape;
  Extents strides;
  Layout layout;
  int64_t panel_width;

  std::strong_ordering operator<=>(const Key&) const = default;
};

using Packed = std::map<Key, std::shared_ptr<const Bytes>>;

class Store {
 public:
  static Store& of_process() {
    static Store store;
    return store;
  }

  /// Fills in the entries of `wanted` that the store holds.
  void look_up(Packed& wanted) {
    const std::lock_guard lock(mutex_);
    for (auto& [key, memory] : wanted) {
      if (const auto found = weights_.find(key); found != weights_.end()) memory = found->second.lock();
    }
  }

  void add(const Packed& packed) {
    const std::lock_guard lock(mutex_);
    std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
    weights_.insert(packed.begin(), packed.end());
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const Bytes>> weights_;
};

/// Weights that are packed together share one allocation, to benefit from huge pages. Each releases its own pages when
/// it is freed, because another may keep the allocation alive for much longer.
std::shared_ptr<const Bytes> releasing_pages(const Bytes& part) {
  const auto release = [](const Bytes* bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const auto skipped = static_cast<int64_t>((0 - reinterpret_cast<uintptr_t>(bytes->data())) % page);
    const int64_t length = (bytes->size() - skipped) / page * page;
    if (length > 0) madvise(bytes->data() + skipped, length, MADV_DONTNEED);
    delete bytes;
  };
  return {new Bytes(part), release};
}

}  // namespace

SharedWeights::SharedWeights(const Plan& plan, const std::function<Tensor(const ir::Weight&)>& source, PoolHandle& pool)
    : plan_(plan) {
  std::vector<Tensor> elements;
  std::vector<Bytes> runs;
  runs.reserve(plan.weights.size());
  for (const WeightBuffer& buffer : plan.weights) runs.push_back(elements.emplace_back(source(buffer.weight)).bytes());
  const std::vector<Checksum> checksums = checksums_of(runs, pool);

  std::vector<Key> keys;
  Packed packed;
  for (size_t i = 0; i < elements.size(); ++i) {
    keys.push_back({checksums[i], elements[i].dtype(), elements[i].shape(), elements[i].strides(),
                    plan.weights[i].layout, plan.kernels.panel_width});
    packed.emplace(keys.back(), nullptr);
  }
  Store::of_process().look_up(packed);

  std::set<Key> missing;
  int64_t total = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (packed.at(keys[i]) || !missing.insert(keys[i]).second) continue;
    total = checked_add(total, stored_size(plan, plan.weights[i]));
  }
  check_fits_in_memory(total);
  const Bytes block = Bytes::allocate(total);
  int64_t used = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    std::shared_ptr<const Bytes>& memory = packed.at(keys[i]);
    if (!memory) {
      memory = releasing_pages(block.slice(used, stored_size(plan, plan.weights[i])));
      used += memory->size();
      store(plan, plan.weights[i], elements[i], *memory, pool);
    }
    memory_.push_back(memory);
  }
  Store::of_process().add(packed);
}

void SharedWeights::place(std::span<std::byte*> buffers) const {
  for (size_t i = 0; i < memory_.size(); ++i) buffers[plan_.weights[i].buffer] = memory_[i]->data();
}

}  // namespace lowbeam::cpu
