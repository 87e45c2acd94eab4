#include "watch.h"

#include <xxhash.h>

#include <array>
#include <cstring>
#include <utility>

namespace lowbeam::python {
namespace {

constexpr int64_t kSamples = 32;
constexpr int64_t kSampleBytes = 32;

/// Small tensors count whole. The samples of others are spread evenly, and include both ends.
uint64_t fingerprint(const Bytes& bytes) {
  std::array<std::byte, kSamples * kSampleBytes> samples;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  if (bytes.size() <= std::ssize(samples)) return XXH3_64bits(bytes.data(), bytes.size());
  for (int64_t i = 0; i < kSamples; ++i) {
    const int64_t offset = (bytes.size() - kSampleBytes) * i / (kSamples - 1);
    std::memcpy(&samples[i * kSampleBytes], bytes.data() + offset, kSampleBytes);
  }
  return XXH3_64bits(samples.data(), samples.size());
}

}  // namespace

Watch::Watch(std::vector<Tensor> tensors) : tensors_(std::move(tensors)), fingerprints_(tensors_.size()) { changed(); }

std::vector<size_t> Watch::changed() {
  std::vector<size_t> indices;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const uint64_t now = fingerprint(tensors_[i].bytes());
    if (std::exchange(fingerprints_[i], now) != now) indices.push_back(i);
  }
  return indices;
}

}  // namespace lowbeam::python
