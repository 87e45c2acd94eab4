// Converts weights to and from the layouts that steps read. A source is read a small piece at a time, and if it is a
// mapped file, each piece's pages are released afterwards.
#pragma once

#include "backends/cpu/plan.h"
#include "base/tensor.h"

namespace lowbeam::cpu {

/// The size in bytes, which is a multiple of a cache line.
int64_t stored_size(const Plan& plan, const WeightBuffer& buffer);

/// `memory` must have `stored_size` bytes.
void store(const Plan& plan, const WeightBuffer& buffer, const Tensor& elements, const Bytes& memory, PoolHandle& pool);

/// The inverse of `store`. The layout must not be a Winograd one, whose transform is lossy.
Tensor read_stored(const Plan& plan, const WeightBuffer& buffer, const Bytes& memory);

/// A dense copy.
Tensor owned_copy(const Tensor& source, PoolHandle& pool);

}  // namespace lowbeam::cpu
