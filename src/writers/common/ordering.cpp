#include "writers/common/ordering.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ir/iteration.h"

namespace lowbeam::writers {
namespace {

using ir::Array;
using ir::Arrays;
using ir::Expr;
using ir::Value;

constexpr int64_t kShortRow = 256;

/// An element of a row, and where it was at first.
struct Keyed {
  Array key;
  Array position;
};

Array sorts_first(const ir::ArgSort& op, const Keyed& a, const Keyed& b) {
  const auto precedes = [&](Array x, Array y) {
    if (op.descending) std::swap(x, y);
    return is_float(x.dtype()) ? (x < y) | (is_nan(y) & ~is_nan(x)) : x < y;
  };
  return precedes(a.key, b.key) | (~precedes(b.key, a.key) & (a.position < b.position));
}

/// Counts, for each element, the elements that come before it.
Array rank_sort(const ir::ArgSort& op, Array rows) {
  const Array own = rows.unsqueeze(-1);
  const Array other = own.transpose();
  const Array is_earlier = sorts_first(op, {other, other.positions(-1)}, {own, own.positions(-2)});
  const Array rank = is_earlier.cast(DType::kI64).sum({-1}).transpose();
  return where(rank == arange(rows.builder(), op.count).unsqueeze(1), rank.positions(-1), 0).sum({-1}).squeeze({-1});
}

/// The k-th element in order is where the running count reaches k, if the winners are counted before the others.
Array partition(const ir::ArgSort& op, Array rows) {
  const Expr length = rows.size(-1);
  const Array wins = op.descending ? rows : ~rows;
  const Array counts = ir::concat({wins, ~wins}, -1).cast(DType::kI64).scan(ReduceKind::kSum, -1);
  const Array wanted =
      arange(rows.builder(), op.count).broadcast(ir::with_size(rows.shape(), rows.rank() - 1, op.count));
  const Array found = search_sorted(counts, wanted, true);
  return where(found < length, found, found - length);
}

// The first step of each merge compares a block with the next one reversed, so that every comparison puts the lesser
// element first. Then the missing end of a row acts like padding that never moves, and the length can be any.
Array bitonic_sort(const ir::ArgSort& op, Array rows) {
  ir::Builder& b = rows.builder();
  const Expr length = rows.size(-1);
  const Array keys = rows.merge(0, rows.rank() - 1).transpose();
  const Array own = arange(b, length);
  Arrays masks;
  for (int64_t block = 1; block < ir::longest(length); block *= 2) {
    masks.emplace_back(b, b.constant({DType::kI64, 2 * block - 1}, {1}));
    for (int64_t distance = block / 2; distance > 0; distance /= 2)
      masks.emplace_back(b, b.constant({DType::kI64, distance}, {1}));
  }
  const auto compare_and_swap = [&](const Arrays& order, Array step) -> Arrays {
    const Array wanted = own ^ gather(concat(masks, 0), {step});
    const Array partner = where(wanted < length, wanted, own);
    const auto at = [&](Array place) -> Keyed {
      const Array position = gather(order[0], {place});
      return {take_along(keys, 0, position), position};
    };
    const Keyed lower = at(minimum(own, partner));
    const Keyed upper = at(maximum(own, partner));
    return {where(sorts_first(op, upper, lower) ^ (own < partner).unsqueeze(1), lower.position, upper.position)};
  };
  const Array order = ir::iterate({b, b.size_value(std::ssize(masks))}, {keys.positions(0).broadcast(keys.shape())},
                                  compare_and_swap)[0];
  return order.slice(0, 0, op.count).transpose().reshape(ir::with_size(rows.shape(), rows.rank() - 1, op.count));
}

}  // namespace

Value scan_by_doubling(passes::Rewriter& b, Value node) {
  if (!node.is<ir::Scan>()) return {};
  const ReduceKind kind = node.as<ir::Scan>()->kind;
  // Every factor adds its rounding error to a product, whatever the order. PyTorch accumulates in float64.
  constexpr int64_t kMaxFactors = 256;
  const bool is_long =
      kind == ReduceKind::kProduct && is_float(node.dtype()) && node.size(-1).range().max > kMaxFactors;
  const Array x = Array(b, node.input()).cast(is_long ? DType::kF64 : compute_type(node.dtype()));
  const auto step = [&](Array earlier, Array later) { return Array::binary(step_of(kind), earlier, later); };
  return running_total(x, Array(b, b.constant(identity_element(kind, x.dtype()))), step).cast(node.dtype());
}

bool needs_full_sort(Value node) {
  return node.input().size(-1).range().max > kShortRow && node.input().dtype() != DType::kBool;
}

Value sort_in_parallel(passes::Rewriter& b, Value node) {
  const auto* op = node.as<ir::ArgSort>();
  if (op == nullptr) return {};
  const Array rows(b, node.input());
  if (rows.size(-1).range().max <= kShortRow) return rank_sort(*op, rows);
  return rows.dtype() == DType::kBool ? partition(*op, rows) : bitonic_sort(*op, rows);
}

Value search_in_loop(passes::Rewriter& b, Value node) {
  const auto* op = node.as<ir::SearchSorted>();
  if (op == nullptr || node.input().size(-1).range().max <= ir::kMaxLinearSearch) return {};
  const Array sorted(b, node.input(0));
  const Array values(b, node.input(1));
  // Each step covers half of what is left, rounded up.
  const Array length(b, b.size_value(sorted.size(-1)));
  return ir::iterate_while({length > 0, length, {b, b.constant_like(node, 0)}}, [&](const Arrays& now) -> Arrays {
    return {now[1] > 1, now[1] / 2, search_step(*op, sorted, values, now[2], (now[1] + 1) / 2)};
  })[2];
}

}  // namespace lowbeam::writers
