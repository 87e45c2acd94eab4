// Both read a piece at a time, so that checking a mapped file does not make it resident.
#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"

namespace lowbeam::formats {

/// XXH3-64 in hexadecimal, as engine files have it.
std::string checksum(const Bytes& bytes);

/// As zip archives have it.
uint32_t crc_of(const Bytes& bytes);

}  // namespace lowbeam::formats
