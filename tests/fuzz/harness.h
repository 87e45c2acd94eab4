#pragma once

#include <span>
#include <string_view>

#include "base/tensor.h"

namespace lowbeam::fuzz {

/// Each fuzzer defines this. It may refuse the input with an `Error`. Any other exception is a finding, and so is an
/// error that blames lowbeam.
void take(const Bytes& input);

/// Reports a finding unless the condition holds.
void expect(bool holds, std::string_view what);

/// Reads the first and last elements of each, so that a view that leaves its memory is seen.
void touch(std::span<const NamedTensor> tensors);

}  // namespace lowbeam::fuzz
