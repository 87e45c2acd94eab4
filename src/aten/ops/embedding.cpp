// PyTorch's codes for the reduction of a bag.
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

enum BagMode : uint8_t { kBagSum, kBagMean, kBagMax };

Array embed_bags(Array table, Array ids, Array offsets, int64_t mode, const MaybeArray& weights, bool has_end,
                 std::optional<Expr> padding) {
  if (table.rank() != 2 || ids.rank() != 1 || offsets.rank() != 1) fail("it takes a matrix and two vectors");
  Builder& b = table.builder();
  const Expr bags = offsets.size(0) - (has_end ? 1 : 0);
  // The gather's bounds check rejects an offset beyond the ids, and a first offset that is not 0.
  const Array starts =
      take(arange(b, ids.size(0) + 1), 0, where((offsets.positions(0) == 0) & (offsets != 0), -1, offsets));
  // Ids that belong to no bag go into an extra bag, which is dropped.
  Array bag = search_sorted(starts, ids.positions(0), true) - 1;
  bag = where((bag < 0) | (ids == padding.value_or(-1)), bags, bag);
  const Array rows = weights ? take(table, 0, ids) * weights->unsqueeze(1) : take(table, 0, ids);
  const auto reduced = [&](ReduceKind kind, Array each) {
    const Array identity(b, b.constant(identity_element(kind, table.dtype()), {bags + 1, each.size(1)}));
    return scatter(identity, {bag}, each, kind).slice(0, 0, bags);
  };
  const Array counts = reduced(ReduceKind::kSum, ids.cast(table.dtype()).filled(1).unsqueeze(1));
  if (mode == kBagMax) return where(counts > 0, reduced(ReduceKind::kMax, rows), 0);
  return mode == kBagMean ? reduced(ReduceKind::kSum, rows) / maximum(counts, 1) : reduced(ReduceKind::kSum, rows);
}

}  // namespace

void define_embedding(Operators& ops) {
  ops.define("embedding(weight, indices, padding_idx=-1, scale_grad_by_freq=False, sparse=False)",
             [](Array table, Array ids, Ignored, Ignored, Ignored) { return take(table, 0, ids); });
  ops.define("embedding_renorm(self, indices, max_norm, norm_type)", Promotion::kWiden,
             [](Array table, Array ids, double limit, double order) {
               const Array rows = take(table, 0, ids.flatten(), true);
               const Array norms = vector_norm(rows, order, {1});
               return scatter(table, {ids.flatten()}, where(norms > limit, rows * (limit / (norms + 1e-7)), rows),
                              std::nullopt, true);
             });

  // The other results of these operators are only used in training.
  const auto bags = [](Array table, Array ids, Array offsets, Ignored, int64_t mode, Ignored, MaybeArray weights,
                       bool has_end, std::optional<int64_t> padding) {
    return embed_bags(table, ids, offsets, mode, weights, has_end, padding);
  };
  ops.define(
      "_embedding_bag | _embedding_bag_forward_only (weight, indices, offsets, scale_grad_by_freq=False, mode=0, "
      "sparse=False, per_sample_weights=None, include_last_offset=False, padding_idx=-1)",
      Promotion::kWiden, bags);
  ops.define(
      "embedding_bag.padding_idx(weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights, "
      "include_last_offset, padding_idx)",
      Promotion::kWiden,
      [](Array table, Array ids, Array offsets, Ignored, int64_t mode, Ignored, MaybeArray weights, bool has_end,
         std::optional<int64_t> padding) {
        const std::optional<Expr> id =
            padding && *padding < 0 ? table.size(0) + *padding : std::optional<Expr>(padding);
        return embed_bags(table, ids, offsets, mode, weights, has_end, id);
      });
  ops.define(
      "embedding_bag(weight, indices, offsets, scale_grad_by_freq=False, mode=0, sparse=False, "
      "per_sample_weights=None, include_last_offset=False)",
      Promotion::kWiden,
      [](Array table, Array ids, Array offsets, Ignored, int64_t mode, Ignored, MaybeArray weights, bool has_end) {
        return embed_bags(table, ids, offsets, mode, weights, has_end, std::nullopt);
      });

  ops.define("one_hot(self, num_classes=-1)", [](Builder& b, Array ids, Expr classes) {
    if (classes == -1) classes = b.data_size(ids.flatten().max({0}).reshape({}) + 1, {1, sym::kUnbounded});
    const Array all = arange(b, classes);
    return (take(all, 0, ids).unsqueeze(-1) == all).cast(DType::kI64);  // the gather rejects an id that is out of range
  });
}

}  // namespace lowbeam::aten
