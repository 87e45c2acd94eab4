#include "backends/cpu/output_memory.h"

#include <utility>

#include "base/checked.h"

namespace lowbeam::cpu {

Tensor OutputMemory::uninitialized(DType dtype, const Extents& shape) {
  /// The allocator already recycles smaller blocks.
  constexpr int64_t kLarge = 1 << 20;
  const int64_t size = checked_mul(element_count(shape), size_of(dtype));
  if (size < kLarge) return Tensor::uninitialized(dtype, shape);
  const auto suits = [&](const Bytes& block) {
    return block.is_unshared() && block.size() >= size && block.size() / 2 < size;
  };
  if (!suits(blocks_[0])) {
    std::swap(blocks_[0], blocks_[1]);
    if (!suits(blocks_[0])) blocks_[0] = Bytes::allocate(size);
  }
  return {dtype, shape, blocks_[0]};
}

}  // namespace lowbeam::cpu
