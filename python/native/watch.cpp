#include "watch.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace lowbeam::python {
namespace {

constexpr int64_t kSamples = 16;
constexpr int64_t kSampleBytes = 32;

/// The samples are spread evenly, and include both ends.
const std::byte* sample_of(const Bytes& bytes, int64_t index) {
  return bytes.data() + std::max<int64_t>(bytes.size() - kSampleBytes, 0) * index / (kSamples - 1);
}

/// Small tensors count whole.
uint64_t fingerprint(const Bytes& bytes) {
  std::array<std::byte, kSamples * kSampleBytes> samples{};
  if (bytes.size() <= std::ssize(samples)) return XXH3_64bits(bytes.data(), bytes.size());
  for (int64_t i = 0; i < kSamples; ++i) std::memcpy(&samples[i * kSampleBytes], sample_of(bytes, i), kSampleBytes);
  return XXH3_64bits(samples.data(), samples.size());
}

}  // namespace

Watch::Watch(std::vector<Tensor> tensors) : tensors_(std::move(tensors)), fingerprints_(tensors_.size()) { changed(); }

std::vector<size_t> Watch::changed() {
  // The last call has pushed every sample out of the caches, so their misses had better overlap.
  for (const Tensor& tensor : tensors_) {
    for (int64_t i = 0; i < kSamples; ++i) __builtin_prefetch(sample_of(tensor.bytes(), i));
  }
  std::vector<size_t> indices;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const uint64_t now = fingerprint(tensors_[i].bytes());
    if (std::exchange(fingerprints_[i], now) != now) indices.push_back(i);
  }
  return indices;
}

}  // namespace lowbeam::python
