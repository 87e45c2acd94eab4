#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace lowbeam::ir {

/// The builder's hash table of node ids. It uses open addressing in one flat array: with an allocation per entry, every
/// pass would fragment the heap further, and compile time would grow faster than the model's depth.
class NodeIndex {
 public:
  std::optional<int> find(size_t hash, const auto& is_wanted) const {
    const uint32_t key = key_of(hash);
    for (size_t probe = key; slot_at(probe).id >= 0; ++probe) {
      if (slot_at(probe).key == key && is_wanted(slot_at(probe).id)) return slot_at(probe).id;
    }
    return std::nullopt;
  }

  void insert(size_t hash, int id) {
    if (++count_ > slots_.size() / 2) {
      for (const Slot slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.id >= 0) put(slot);
      }
    }
    put({key_of(hash), id});
  }

 private:
  struct Slot {
    uint32_t key = 0;
    int id = -1;
  };

  static uint32_t key_of(size_t hash) { return static_cast<uint32_t>(hash * 0x9E3779B97F4A7C15ULL >> 32); }
  const Slot& slot_at(size_t probe) const { return slots_[probe & (slots_.size() - 1)]; }

  void put(Slot slot) {
    size_t probe = slot.key;
    while (slot_at(probe).id >= 0) ++probe;
    slots_[probe & (slots_.size() - 1)] = slot;
  }

  /// The number of slots is a power of two, and at most half are occupied.
  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t count_ = 0;
};

}  // namespace lowbeam::ir
