#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace lowbeam::cpu {

class PoolHandle;

/// Where a session gets a plan's weights, in the layouts that its steps read. `buffers` are the plan's addresses.
class WeightSupply {
 public:
  virtual ~WeightSupply() = default;

  /// Before a call: sets the addresses of the weights that stay where they are.
  virtual void place(std::span<std::byte*> /*buffers*/) const {}
  /// The session is about to have this much memory in all. Throws if that is too much.
  virtual void leave_room_for(int64_t /*bytes*/) {}
  /// Sets the addresses of these weights, given by index into `Plan::weights`. They are valid until the next fetch.
  virtual void fetch(std::span<const int> /*weights*/, std::span<std::byte*> /*buffers*/, PoolHandle& /*pool*/) {}
  /// Before and after a call: throws if the weights are no longer what they were.
  virtual void require_unchanged() const {}
};

}  // namespace lowbeam::cpu
