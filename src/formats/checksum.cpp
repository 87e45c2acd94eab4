#include "formats/checksum.h"

#include <fmt/core.h>
#include <libdeflate.h>
#include <xxhash.h>

#include <algorithm>

namespace lowbeam::formats {
namespace {

void in_pieces(const Bytes& bytes, const auto& take) {
  constexpr int64_t kPiece = 8 << 20;
  for (int64_t done = 0; done < bytes.size(); done += kPiece) {
    const Bytes piece = bytes.slice(done, std::min(kPiece, bytes.size() - done));
    take(piece.data(), piece.size());
    piece.give_back_pages();
  }
}

}  // namespace

std::string checksum(const Bytes& bytes) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  in_pieces(bytes, [&](const void* data, size_t size) { XXH3_64bits_update(&state, data, size); });
  return fmt::format("{:016x}", XXH3_64bits_digest(&state));
}

uint32_t crc_of(const Bytes& bytes) {
  uint32_t crc = 0;
  in_pieces(bytes, [&](const void* data, size_t size) { crc = libdeflate_crc32(crc, data, size); });
  return crc;
}

}  // namespace lowbeam::formats
