#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/cpu/threads/pool_handle.h"
#include "base/bytes.h"

namespace lowbeam::cpu {

/// 128 bits, so that accidental collisions can be ignored.
using Checksum = std::array<uint64_t, 2>;

/// A checksum over all the bytes of each run. The results do not depend on the number of threads.
std::vector<Checksum> checksums_of(std::span<const Bytes> runs, PoolHandle& pool);

}  // namespace lowbeam::cpu
