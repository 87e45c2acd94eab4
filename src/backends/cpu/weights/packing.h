// Between a weight's elements and the layout that steps read it in. A source is read a small piece at a time, and each
// piece's pages are given back if it is a mapped file.
#pragma once

#include "backends/cpu/plan.h"
#include "base/tensor.h"

namespace lowbeam::cpu {

/// A multiple of a cache line.
int64_t stored_size(const Plan& plan, const WeightBuffer& buffer);

/// `memory` has the stored size.
void store(const Plan& plan, const WeightBuffer& buffer, const Tensor& elements, const Bytes& memory, PoolHandle& pool);

/// The elements that were stored. The layout must not be Winograd's, whose transform rounds.
Tensor read_stored(const Plan& plan, const WeightBuffer& buffer, const Bytes& memory);

/// A dense copy.
Tensor owned_copy(const Tensor& source, PoolHandle& pool);

}  // namespace lowbeam::cpu
