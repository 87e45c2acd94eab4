#include "writers/common/sums.h"

#include "ir/array.h"

namespace lowbeam::writers {
namespace {

using ir::Value;

/// A sequential float32 sum of this many terms has an error of at most 2e-6. The worst case is equal terms.
constexpr int64_t kMaxTerms = 256;
/// Terms that are contiguous in memory are spread over 8 SIMD lanes.
constexpr int64_t kMaxAdjacentTerms = 8 * kMaxTerms;

/// The last run of consecutive axes in an ascending list.
ir::Axes last_run(const ir::Axes& axes) {
  auto first = axes.end() - 1;
  while (first != axes.begin() && *(first - 1) == *first - 1) --first;
  return {first, axes.end()};
}

}  // namespace

bool is_long_sum(Value node) {
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || reduce->kind != ReduceKind::kSum || !is_float(node.dtype())) return false;
  if (reduce->axes.empty()) return false;
  const bool are_adjacent = last_run(reduce->axes) == reduce->axes && reduce->axes.back() == node.rank() - 1;
  const ir::Expr terms = sym::product(ir::permuted(node.input().shape(), reduce->axes));
  return terms.range().max > (are_adjacent ? kMaxAdjacentTerms : kMaxTerms);
}

std::optional<Blocks> Blocks::of(Value sum) {
  constexpr int64_t kLongest = 64;
  constexpr int64_t kShortest = 16;
  const ir::Axes run = last_run(sum.as<ir::Reduce>()->axes);
  const ir::Expr terms = sym::product(ir::permuted(sum.input().shape(), run));
  for (int64_t length = kLongest; length >= kShortest; --length) {
    const std::optional<ir::Expr> count = sym::exact_quotient(terms, length);
    if (!count) continue;
    const int merged = static_cast<int>(run.size());
    const ir::Shape split = ir::padded({*count, length}, merged + 1);
    return Blocks{ir::spliced(sum.input().shape(), run.front(), merged, split), run.back() + 1};
  }
  return std::nullopt;
}

Value long_dot_as_sum(passes::Rewriter& b, Value node) {
  if (!node.is<ir::MatMul>() || !is_float(node.dtype()) || node.size(-1) != 1) return {};
  const ir::Array x = ir::Array(b, node.input(0)).at_least(2);
  if (x.size(-2) != 1 || x.size(-1).range().max <= kMaxAdjacentTerms) return {};
  const ir::Array products = x.widened() * ir::Array(b, node.input(1)).transpose().widened();
  return products.sum({-1}).reshape(node.shape()).cast(node.dtype());
}

}  // namespace lowbeam::writers
