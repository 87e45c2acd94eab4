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

Value accumulate_wide(passes::Rewriter& b, Value node) {
  if (node.is<ir::MatMul>()) {
    const DType wide = compute_type(node.dtype());
    std::vector<Value> operands = node.inputs();
    for (Value& operand : operands) operand = is_float(wide) ? operand : b.cast(operand, wide);
    return b.cast(b.emit(ir::MatMul{wide}, operands), node.dtype());
  }
  const bool combines = node.is<ir::Scatter>() && node.as<ir::Scatter>()->combines;
  if (!combines && !node.is<ir::Reduce>() && !node.is<ir::Pool>() && !node.is<ir::Convolution>()) return {};
  std::vector<Value> operands = node.inputs();
  for (Value& operand : operands) operand = b.widen(operand);
  if (!node.is<ir::Convolution>() || operands.size() == 2) return b.cast(b.emit(node.op(), operands), node.dtype());
  const ir::Array sums(b, b.emit(node.op(), {operands[0], operands[1]}));
  return (sums + ir::Array(b, operands[2]).with_trailing_axes(node.rank() - 2)).cast(node.dtype());
}

Value long_dot_as_sum(passes::Rewriter& b, Value node) {
  if (!node.is<ir::MatMul>() || !is_float(node.dtype()) || node.size(-1) != 1) return {};
  const ir::Array x = ir::Array(b, node.input(0)).at_least(2);
  if (x.size(-2) != 1 || x.size(-1).range().max <= kMaxAdjacentTerms) return {};
  const ir::Array products = x.widened() * ir::Array(b, node.input(1)).transpose().widened();
  return products.sum({-1}).reshape(node.shape()).cast(node.dtype());
}

}  // namespace lowbeam::writers
