#include "ir/decoding.h"

#include <span>

#include "ir/indexing.h"

namespace lowbeam::ir {
namespace {

constexpr int kTokens = PageLayout::kTokens;

/// [T, H, D] as [T, G, H / G, D]
Array in_groups(Array query, Expr groups) {
  return query.widened().regroup(1, 1, {groups, sym::floor_div(query.size(1), groups)});
}

/// For each of the queries at `positions`, whether it sees each of the first `keys` tokens: [T, keys].
Array visibility(const CausalAttention& op, Array positions, Expr keys) {
  const Array query = positions.unsqueeze(1);
  const Array key = arange(positions.builder(), keys);
  Array sees = key <= query;
  if (op.window != 0) sees = sees & (key > query - op.window);
  if (op.chunk != 0) sees = sees & (key >= query - query % op.chunk);
  return sees;
}

/// The softmax of `products`, which is [T, G, H / G, keys].
Array attention_weights(const CausalAttention& op, Array products, Array sees, std::span<const Array> sinks) {
  Array scores = products * op.scale;
  if (op.soft_cap != 0) scores = tanh(scores / op.soft_cap) * op.soft_cap;
  scores = where(sees.unsqueeze(1).unsqueeze(1), scores, -kInfinity);
  if (!sinks.empty()) {
    const Array column = sinks[0].cast(scores.dtype()).reshape({scores.size(1), scores.size(2), 1});
    scores = concat({scores, column.broadcast(with_size(scores.shape(), 3, 1))}, 3);
  }
  return scores.sibling(scores.builder().emit(Softmax{}, {scores})).slice(3, 0, products.size(3));
}

/// The columns of the cache that hold the values and the keys of each token's slot: [T, G, E] and [T, G, D].
std::pair<Array, Array> columns_of(const PageLayout& layout, Array slots_in_page) {
  Builder& b = slots_in_page.builder();
  const Array slot = slots_in_page.with_trailing_axes(2);
  const Array head = (arange(b, layout.heads) * layout.head_size() + layout.offset).unsqueeze(1);
  return {head + slot * layout.value_depth + arange(b, layout.value_depth),
          head + int64_t{kTokens} * layout.value_depth + arange(b, layout.depth) * kTokens + slot};
}

}  // namespace

Array attend_causally(const CausalAttention& op, const Arrays& in) {
  const Expr tokens = in[0].size(0);
  const Array query = in_groups(in[0], in[1].size(1));
  // `by_head` is [G, rows, columns], and each head's matrix multiplies all the rows of its queries.
  const auto times = [&](Array rows, Array by_head) {
    const Array product = matmul(rows.transpose(0, 1).merge(1, 2), by_head.widened());
    return product.regroup(1, 1, {tokens, query.size(2)}).transpose(0, 1);
  };
  const Array sees = visibility(op, arange(query.builder(), tokens), tokens);
  const Array weights = attention_weights(op, times(query, in[1].permute({1, 2, 0})), sees, std::span(in).subspan(3));
  return times(weights, in[2].transpose(0, 1)).merge(1, 2);
}

Array write_pages(const PageLayout& layout, const Arrays& in) {
  const Array within = in[3] % kTokens;
  const Array page = ((in[3] - within) / kTokens).with_trailing_axes(2);
  const auto [values, keys] = columns_of(layout, within);
  const DType dtype = in[0].dtype();
  return scatter(scatter(in[0], {page, keys}, in[1].cast(dtype)), {page, values}, in[2].cast(dtype));
}

Array attend_to_pages(const PagedAttention& op, const Arrays& in) {
  const Array query = in_groups(in[0], op.layout.heads);
  const Array pages = gather(in[2], {in[3]}).with_trailing_axes(3);
  const auto read = [&](Array columns) { return gather(in[1], {pages, columns}).merge(1, 2).cast(query.dtype()); };
  const auto [values, keys] = columns_of(op.layout, arange(query.builder(), kTokens));
  const Array sees = visibility(op.attention, in[4], in[2].size(1) * kTokens);
  const Array products = matmul(query, read(keys).permute({0, 2, 3, 1}));
  const Array weights = attention_weights(op.attention, products, sees, std::span(in).subspan(5));
  // A slot that a token does not see may hold anything, even a NaN.
  return matmul(weights, where(sees.with_trailing_axes(2), read(values), 0).transpose(1, 2)).merge(1, 2);
}

}  // namespace lowbeam::ir
