#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/cpu/threads/pool_handle.h"
#include "base/bytes.h"

namespace lowbeam::cpu {

/// Of 128 bits, so that no two different runs of bytes share one by accident.
using Checksum = std::array<uint64_t, 2>;

/// That of every byte of each run. It does not depend on the number of threads.
std::vector<Checksum> checksums_of(std::span<const Bytes> runs, PoolHandle& pool);

}  // namespace lowbeam::cpu
