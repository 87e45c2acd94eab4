#include "backends/cpu/weights/checksums.h"

#include <xxhash.h>

#include <algorithm>

namespace lowbeam::cpu {
namespace {

constexpr int64_t kHashedPieceBytes = 1 << 18;

Checksum checksum_of(const void* data, size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  return {hash.low64, hash.high64};
}

}  // namespace

std::vector<Checksum> checksums_of(std::span<const Bytes> runs, PoolHandle& pool) {
  std::vector<std::string_view> pieces;
  for (const Bytes& run : runs) {
    for (int64_t start = 0; start < run.size(); start += kHashedPieceBytes) {
      pieces.push_back(run.text().substr(start, kHashedPieceBytes));
    }
  }
  std::vector<Checksum> of_pieces(pieces.size());
  pool.run(std::ssize(pieces), [&](int64_t piece, int /*thread*/) {
    of_pieces[piece] = checksum_of(pieces[piece].data(), pieces[piece].size());
  });

  std::vector<Checksum> checksums;
  checksums.reserve(runs.size());
  const Checksum* next = of_pieces.data();
  for (const Bytes& run : runs) {
    const int64_t count = ceil_quotient(run.size(), kHashedPieceBytes);
    checksums.push_back(checksum_of(next, count * sizeof(Checksum)));
    next += count;
  }
  return checksums;
}

}  // namespace lowbeam::cpu
