#pragma once

#include <span>
#include <string_view>

#include "base/tensor.h"

namespace lowbeam::fuzz {

/// The fuzz target, which each fuzzer defines. It may reject the input with an `Error`. Any other exception is a
/// finding, and so is an error that reports a bug in lowbeam.
void test_input(const Bytes& input);

/// Reports a finding unless the condition holds.
void expect(bool holds, std::string_view what);

/// Reads the first and last element of each tensor, so that the sanitizer catches an out-of-bounds view.
void touch(std::span<const NamedTensor> tensors);

}  // namespace lowbeam::fuzz
