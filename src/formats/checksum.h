// Both functions read in chunks, so that checking a mapped file does not make it resident.
#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"

namespace lowbeam::formats {

/// XXH3-64 in hexadecimal, as engine files store it.
std::string checksum(const Bytes& bytes);

/// CRC-32, as zip archives store it.
uint32_t crc_of(const Bytes& bytes);

}  // namespace lowbeam::formats
