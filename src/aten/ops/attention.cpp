#include <cmath>

#include "aten/ops/families.h"
#include "aten/shapes.h"

namespace lowbeam::aten {
namespace {

using Mask = std::optional<Value>;
using Scale = std::optional<double>;

/// [..., heads, rows, columns] as [..., heads / group, group, rows, columns]
Value in_groups(Builder& b, Value x, Expr group) {
  if (x.rank() < 3) return x;
  const int axis = x.rank() - 3;
  if (x.size(axis) == 1) group = 1;
  return b.reshape(x, with_new_axis(with_size(x.shape(), axis, sym::floor_div(x.size(axis), group)), axis + 1, group));
}

Value attend(Builder& b, Value query, Value key, Value value, Mask mask, bool causal, Scale scale) {
  if (query.rank() < 2 || key.rank() < 2 || value.rank() < 2) fail("query, key and value must have at least two axes");
  const Expr depth = query.size(-1);
  if (!scale && depth.is_constant()) scale = 1 / std::sqrt(static_cast<double>(depth.constant_term()));
  if (!scale) {
    const Value factor = b.unary(UnaryKind::kRsqrt, b.cast(b.size_value(depth), compute_type(query.dtype())));
    query = b.cast(b.mul(b.widen(query), b.broadcast(factor, query.shape())), query.dtype());
  }
  Shape batch;
  for (const Value x : {query, key, value}) batch = broadcast_shape(batch, ir::leading(x.shape(), 2));
  const auto batched = [&](Value x, Expr rows, Expr columns) {
    return broadcast_to(b, x, ir::joined(batch, {rows, columns}));
  };
  std::vector<Value> inputs = {batched(query, query.size(-2), depth), batched(key, key.size(-2), depth),
                               batched(value, key.size(-2), value.size(-1))};
  if (mask) inputs.push_back(batched(*mask, query.size(-2), key.size(-2)));
  return b.emit(ir::Attention{.scale = scale.value_or(1), .causal = causal}, inputs);
}

/// With `grouped`, neighbouring query heads share a head of keys and values. That is a broadcast, and needs no copy.
Value attention(Builder& b, Value query, Value key, Value value, Mask mask, double dropout, bool causal, Scale scale,
                bool grouped) {
  if (dropout != 0) fail("attention dropout is active; call model.eval() before exporting");
  if (!grouped || query.rank() < 3 || key.rank() < 3 || query.size(-3) == key.size(-3)) {
    return attend(b, query, key, value, mask, causal, scale);
  }
  const Expr group = sym::floor_div(query.size(-3), key.size(-3));
  if (mask) mask = in_groups(b, *mask, group);
  const Value result =
      attend(b, in_groups(b, query, group), in_groups(b, key, 1), in_groups(b, value, 1), mask, causal, scale);
  return b.reshape(result,
                   ir::joined(ir::leading(result.shape(), 4), {query.size(-3), result.size(-2), result.size(-1)}));
}

}  // namespace

// The fused variants have further results, which only training reads. These rules give the first.
void define_attention(Operators& ops) {
  ops.define(
      "scaled_dot_product_attention(query, key, value, attn_mask=None, dropout_p=0, is_causal=False, scale=None, "
      "enable_gqa=False)",
      [](Builder& b, Value q, Value k, Value v, Mask mask, double dropout, bool causal, Scale scale, bool grouped) {
        return attention(b, q, k, v, mask, dropout, causal, scale, grouped);
      });
  ops.define(
      "_scaled_dot_product_flash_attention_for_cpu(query, key, value, dropout_p=0, is_causal=False, attn_mask=None, "
      "scale=None)",
      [](Builder& b, Value q, Value k, Value v, double dropout, bool causal, Mask mask, Scale scale) {
        return attention(b, q, k, v, mask, dropout, causal, scale, true);
      });
  ops.define(
      "_scaled_dot_product_flash_attention(query, key, value, dropout_p=0, is_causal=False, return_debug_mask=False, "
      "scale=None)",
      [](Builder& b, Value q, Value k, Value v, double dropout, bool causal, Ignored, Scale scale) {
        // This kernel aligns a causal mask at the bottom right, which is the top left only for a square.
        if (causal && q.rank() >= 2 && k.rank() >= 2) require_equal(b, q.size(-2), k.size(-2));
        return attention(b, q, k, v, std::nullopt, dropout, causal, scale, true);
      });
  ops.define(
      "_scaled_dot_product_efficient_attention(query, key, value, attn_bias, compute_log_sumexp, dropout_p=0, "
      "is_causal=False, scale=None)",
      [](Builder& b, Value q, Value k, Value v, Mask mask, Ignored, double dropout, bool causal, Scale scale) {
        return attention(b, q, k, v, mask, dropout, causal, scale, true);
      });
}

}  // namespace lowbeam::aten
