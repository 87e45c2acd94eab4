#include "backends/cpu/kernels/visible_keys.h"

namespace lowbeam::cpu {
namespace {

/// Trims masked keys from both ends. It tests whole chunks first, because that loop has no early exit and vectorises.
template <class T>
KeyRange trimmed(const T* mask, int64_t keys, const auto& is_hidden) {
  constexpr int64_t kChunk = 32;
  const auto is_all_hidden = [&](const T* chunk) { return std::count_if(chunk, chunk + kChunk, is_hidden) == kChunk; };
  KeyRange range{0, keys};
  while (range.size() >= kChunk && is_hidden(mask[range.end - 1]) && is_all_hidden(mask + range.end - kChunk))
    range.end -= kChunk;
  while (!range.empty() && is_hidden(mask[range.end - 1])) --range.end;
  while (range.size() >= kChunk && is_hidden(mask[range.begin]) && is_all_hidden(mask + range.begin))
    range.begin += kChunk;
  while (!range.empty() && is_hidden(mask[range.begin])) ++range.begin;
  return range;
}

KeyRange unmasked_keys(const AttentionHead& head, int64_t query, int64_t keys) {
  const Matrix& mask = *head.mask;
  KeyRange range;
  if (mask.column_stride == 1 && mask.dtype == DType::kF32) {
    range = trimmed(mask.at<float>(query), keys, [limit = head.hidden_below](float term) { return term <= limit; });
  } else if (mask.column_stride == 1 && mask.dtype == DType::kBool && head.hidden_score <= head.hidden_below) {
    range = trimmed(mask.at<uint8_t>(query), keys, [](uint8_t keeps) { return keeps == 0; });
  }
  // A fully masked row may attend to all keys uniformly.
  return range.empty() ? KeyRange{0, keys} : range;
}

}  // namespace

KeyRange visible_keys(const AttentionHead& head, int64_t first, int64_t count) {
  const auto keys_for = [&](int64_t query) { return head.causal ? std::min(query + 1, head.keys) : head.keys; };
  const int64_t last = first + count - 1;
  if (!head.mask) return {0, keys_for(last)};
  if (head.mask->row_stride == 0 && !head.causal) first = last;
  KeyRange range;
  for (int64_t query = last; query >= first && range.size() < keys_for(last); --query) {
    range = range | unmasked_keys(head, query, keys_for(query));
  }
  return range;
}

}  // namespace lowbeam::cpu
