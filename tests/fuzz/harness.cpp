// The entry point that libFuzzer calls.
#include "fuzz/harness.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "base/error.h"
#include "sym/intern.h"
#include "sym/work_limit.h"

namespace lowbeam::fuzz {

void expect(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "finding: {}\n", what);
  std::abort();
}

void touch(std::span<const NamedTensor> tensors) {
  for (const NamedTensor& named : tensors) {
    const Tensor& tensor = named.tensor;
    if (tensor.is_dense()) expect(tensor.bytes().size() == tensor.dense_size(), "a dense tensor has other bytes");
    if (tensor.count() == 0) continue;
    tensor.at(0).str();
    tensor.at(tensor.count() - 1).str();
  }
}

namespace {

/// Avoids `find`: libFuzzer intercepts `memcmp`, and would put these words into inputs, which error messages quote.
bool blames_lowbeam(std::string_view message) {
  constexpr std::string_view kWords = "bug in lowbeam";
  const auto same = [](char a, char b) { return a == b; };
  return std::search(message.begin(), message.end(), kWords.begin(), kWords.end(), same) != message.end();
}

void try_input(std::span<const uint8_t> input) {
  // Reaching the real limit takes a minute under the sanitizers. The tests do that.
  const sym::WorkLimit work_limit(limits::kSizeWork.max / 500);
  std::vector<uint8_t> exact(input.begin(), input.end());  // `Bytes::allocate` pads, which would hide an overrun
  try {
    test_input({exact.data(), std::ssize(exact)});
  } catch (const Error& error) {
    expect(!blames_lowbeam(error.what()), error.what());
  }
}

}  // namespace
}  // namespace lowbeam::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT(readability-identifier-naming)
  if (size > 0) lowbeam::fuzz::try_input({data, size});
  lowbeam::sym::forget_all_expressions();
  return 0;
}
