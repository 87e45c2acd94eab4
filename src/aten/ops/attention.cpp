#include <cmath>
#include <utility>

#include "aten/dims.h"
#include "aten/ops/families.h"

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

Value attend(Builder& b, Value query, Value key, Value value, Mask mask, bool causal, Scale scale,
             bool masked_row_gives_zero = true) {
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
  return b.emit(
      ir::Attention{.scale = scale.value_or(1), .causal = causal, .masked_row_gives_zero = masked_row_gives_zero},
      inputs);
}

/// With `grouped` (grouped-query attention), adjacent query heads share a key and value head, by a broadcast.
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

Array linear(Array x, Array weight, Array bias) {
  return x.sibling(x.builder().emit(ir::Linear{}, {x, weight.transpose(), bias}));
}

struct MultiHead {
  Expr heads;
  Array qkv_weight;
  Array qkv_bias;
  Array out_weight;
  Array out_bias;

  /// `masked_out` is true where a key is masked out. `kind` gives its shape: 0 for [L, S], 1 for [B, S], 2 for [B, H,
  /// L, S].
  Array operator()(const Arrays& inputs, const MaybeArray& masked_out, std::optional<int64_t> kind) const {
    const Expr width = out_weight.size(1);
    std::vector<Value> parts;
    for (const Array x : inputs) {
      const Expr start = width * std::ssize(parts);
      const Array projected = linear(x, qkv_weight.slice(0, start, width), qkv_bias.slice(0, start, width));
      parts.push_back(projected.regroup(-1, 1, {heads, sym::floor_div(width, heads)}).transpose(1, 2));
    }
    Mask mask;
    if (masked_out) mask = ~(kind == 1 ? masked_out->regroup(1, 0, {1, 1}) : *masked_out).cast(DType::kBool);
    Builder& b = out_bias.builder();
    const Array mixed(b, attend(b, parts[0], parts[1], parts[2], mask, false, std::nullopt, false));
    return linear(mixed.transpose(1, 2).merge(2, 2), out_weight, out_bias);
  }
};

/// The fast paths of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`.
void define_layers(Operators& ops) {
  using MaskKind = std::optional<int64_t>;
  ops.define(
      "_native_multi_head_attention(query, key, value, embed_dim, num_head, qkv_weight, qkv_bias, proj_weight, "
      "proj_bias, "
      "mask=None, need_weights=True, average_attn_weights=True, mask_type=None)",
      [](Array q, Array k, Array v, Ignored, Expr heads, Array qkv_weight, Array qkv_bias, Array out_weight,
         Array out_bias, MaybeArray masked_out, Ignored, Ignored, MaskKind kind) {
        return MultiHead{heads, qkv_weight, qkv_bias, out_weight, out_bias}({q, k, v}, masked_out, kind);
      });
  ops.define(
      "_transformer_encoder_layer_fwd(src, embed_dim, num_heads, qkv_weight, qkv_bias, proj_weight, proj_bias, "
      "use_gelu, "
      "norm_first, eps, norm_weight_1, norm_bias_1, norm_weight_2, norm_bias_2, ffn_weight_1, ffn_bias_1, "
      "ffn_weight_2, "
      "ffn_bias_2, mask=None, mask_type=None)",
      [](Builder& b, Array source, Ignored, Expr heads, Array qkv_weight, Array qkv_bias, Array out_weight,
         Array out_bias, bool uses_gelu, bool norm_first, double epsilon, Array scale_1, Array bias_1, Array scale_2,
         Array bias_2, Array up_weight, Array up_bias, Array down_weight, Array down_bias, MaybeArray masked_out,
         MaskKind kind) {
        const auto block = [&](Array x, Array scale, Array bias, const std::function<Array(Array)>& layer) {
          const auto norm = [&](Array rows) { return Array(b, b.emit(ir::Norm{true, epsilon}, {rows, scale, bias})); };
          return norm_first ? x + layer(norm(x)) : norm(x + layer(x));
        };
        const MultiHead mix{heads, qkv_weight, qkv_bias, out_weight, out_bias};
        const Array mixed = block(source, scale_1, bias_1, [&](Array x) { return mix({x, x, x}, masked_out, kind); });
        return block(mixed, scale_2, bias_2, [&](Array x) {
          const Array wide = linear(x, up_weight, up_bias);
          return linear(uses_gelu ? Array(b, b.emit(ir::Gelu{}, {wide})) : maximum(wide, 0), down_weight, down_bias);
        });
      });
}

}  // namespace

// The fused variants have extra results, which only training reads. These rules return only the first result.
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
  ops.define(
      "_scaled_dot_product_cudnn_attention(query, key, value, attn_bias, compute_log_sumexp, dropout_p=0, "
      "is_causal=False, "
      "return_debug_mask=False, scale=None)",
      [](Builder& b, Value q, Value k, Value v, Mask mask, Ignored, double dropout, bool causal, Ignored, Scale scale) {
        return attention(b, q, k, v, mask, dropout, causal, scale, true);
      });
  ops.define(
      "_scaled_dot_product_fused_attention_overrideable(query, key, value, attn_bias=None, dropout_p=0, "
      "is_causal=False, "
      "return_debug_mask=False, scale=None)",
      [](Builder& b, Value q, Value k, Value v, Mask mask, double dropout, bool causal, Ignored, Scale scale) {
        return attention(b, q, k, v, mask, dropout, causal, scale, true);
      });
  ops.define(
      "_scaled_dot_product_attention_math(query, key, value, attn_mask=None, dropout_p=0, is_causal=False, "
      "dropout_mask=None, "
      "scale=None, enable_gqa=False)",
      [](Builder& b, Value q, Value k, Value v, Mask mask, double dropout, bool causal, Ignored, Scale scale,
         bool grouped) {
        // This variant adds even a bool mask to the scores.
        if (mask && mask->dtype() == DType::kBool) mask = b.cast(*mask, q.dtype());
        return attention(b, q, k, v, mask, dropout, causal, scale, grouped);
      });
  // What `compile_generator` puts in place of a model's attention.
  ops.define("lowbeam.causal_attention.default(query, key, value, sinks, scale, soft_cap, window, chunk)",
             [](Builder& b, Value q, Value k, Value v, std::optional<Value> sinks, double scale, double soft_cap,
                int64_t window, int64_t chunk) {
               if (!std::in_range<int>(window) || !std::in_range<int>(chunk)) fail("the window is too long");
               std::vector<Value> operands = {q, k, v};
               if (sinks) operands.push_back(*sinks);
               return b.emit(ir::CausalAttention{scale, soft_cap, static_cast<int>(window), static_cast<int>(chunk)},
                             operands);
             });
  define_layers(ops);
}

}  // namespace lowbeam::aten
