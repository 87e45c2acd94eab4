#include "watch.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace lowbeam::python {
namespace {

constexpr int64_t kSamples = 16;
constexpr int64_t kSampleBytes = 32;
/// A tensor of up to this size counts whole.
constexpr int64_t kSampledBytes = kSamples * kSampleBytes;

/// The samples are spread evenly, and include both ends.
int64_t start_of_sample(const Bytes& bytes, int64_t index) {
  return std::max<int64_t>(bytes.size() - kSampleBytes, 0) * index / (kSamples - 1);
}

uint64_t fingerprint(const Bytes& bytes) {
  if (bytes.size() <= kSampledBytes) return XXH3_64bits(bytes.data(), bytes.size());
  std::array<std::byte, kSampledBytes> samples{};
  for (int64_t i = 0; i < kSamples; ++i) {
    std::memcpy(&samples[i * kSampleBytes], bytes.data() + start_of_sample(bytes, i), kSampleBytes);
  }
  return XXH3_64bits(samples.data(), samples.size());
}

}  // namespace

Watch::Watch(std::vector<Tensor> tensors, uintptr_t stream)
    : tensors_(std::move(tensors)), fingerprints_(tensors_.size()) {
  std::vector<Bytes> pieces;
  for (const Tensor& tensor : tensors_) {
    const Bytes& bytes = tensor.bytes();
    if (!bytes.gpu()) continue;
    if (!pieces.empty() && pieces.front().gpu() != bytes.gpu()) fail("the weights must be on one GPU");
    if (bytes.size() <= kSampledBytes) pieces.push_back(bytes);
    for (int64_t i = 0; i < kSamples && bytes.size() > kSampledBytes; ++i) {
      pieces.push_back(bytes.slice(start_of_sample(bytes, i), kSampleBytes));
    }
  }
  if (!pieces.empty()) sampler_ = make_gpu_sampler(pieces);
  changed(stream);
}

std::vector<size_t> Watch::changed(uintptr_t stream) {
  // The last call has pushed every sample out of the caches, so their misses had better overlap.
  for (const Tensor& tensor : tensors_) {
    const Bytes& bytes = tensor.bytes();
    for (int64_t i = 0; i < kSamples && !bytes.gpu(); ++i) __builtin_prefetch(bytes.data() + start_of_sample(bytes, i));
  }
  const Bytes sampled = sampler_ ? sampler_(stream) : Bytes();
  int64_t taken = 0;
  const auto next_sampled = [&](int64_t size) { return sampled.slice(std::exchange(taken, taken + size), size); };
  std::vector<size_t> indices;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const Bytes& bytes = tensors_[i].bytes();
    const uint64_t now =
        bytes.gpu() ? fingerprint(next_sampled(std::min(bytes.size(), kSampledBytes))) : fingerprint(bytes);
    if (std::exchange(fingerprints_[i], now) != now) indices.push_back(i);
  }
  return indices;
}

}  // namespace lowbeam::python
