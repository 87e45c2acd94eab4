// Operators that apply a function of one element to many: `vmap`, `associative_scan` and `flex_attention`.
#include <numbers>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"
#include "ir/indexing.h"
#include "ir/iteration.h"
#include "ir/vectorize.h"

namespace lowbeam::aten {
namespace {

Array call_for_array(Builder& b, const Subgraph& function, List arguments, const List& extra) {
  arguments.insert(arguments.end(), extra.begin(), extra.end());
  return read<Array>(b, function(arguments, true).at(0));
}

/// A Hillis-Steele scan: each iteration doubles the number of elements that a result covers.
Arrays associative_scan(Builder& b, const Subgraph& combine, const Arrays& sequences, const List& extra) {
  const Expr length = sequences.at(0).size(0);
  const Array position = arange(b, length);
  const auto at_reach = [&](Array reach, Arrays totals) {
    totals.insert(totals.begin(), {reach < length, reach});
    return totals;
  };
  const Arrays last =
      ir::iterate_while(at_reach({b, b.constant({DType::kI64, 1})}, sequences), [&](const Arrays& state) {
        const Array reach = state[1];
        Arrays totals(state.begin() + 2, state.end());
        const Array index = ir::symbolic_index(b);
        List arguments;
        for (const Array total : totals) arguments.emplace_back(gather(total, {maximum(index - reach, 0)}));
        for (const Array total : totals) arguments.emplace_back(gather(total, {index}));
        arguments.insert(arguments.end(), extra.begin(), extra.end());
        const auto combined = read<Arrays>(b, combine(arguments, true));
        for (size_t i = 0; i < totals.size(); ++i) {
          const Array has_earlier = (position >= reach).with_trailing_axes(totals[i].rank() - 1);
          const Array next = where(has_earlier, vectorize(combined.at(i), index, length), totals[i]);
          totals[i] = next.conformed(totals[i].shape());
        }
        return at_reach(reach * 2, totals);
      });
  return {last.begin() + 2, last.end()};
}

/// Repeats each head, and the batch, to match the queries.
Array for_each_query_head(Array x, Array query) {
  const Expr group = sym::floor_div(query.size(1), x.size(1));
  return x.unsqueeze(2).broadcast({query.size(0), x.size(1), group, x.size(2), x.size(3)}).merge(1, 2);
}

/// Spelled so that `raise_attention` finds it wherever `modify` only adds to the score. The results after the first are
/// each row's logsumexp and maximum, in base 2.
Arrays flex_attention(Array query, Array key, Array value, const Subgraph& modify, const Subgraph& mask, Operand scale,
                      const List& modify_extra, const List& mask_extra) {
  Builder& b = query.builder();
  const Array products = matmul(query.widened(), for_each_query_head(key, query).widened().transpose());
  const Array plain = products * products.sibling(scale.value).cast(products.dtype());
  Arrays indices;
  List positions;
  Array score = plain;
  for (int axis = 0; axis < plain.rank(); ++axis) {
    indices.push_back(ir::symbolic_index(b));
    positions.emplace_back(indices.back().cast(DType::kI32));
    score = gather(score, {indices.back()});
  }
  const auto for_all = [&](Array element) {
    for (int axis = plain.rank(); axis-- > 0;) element = vectorize(element, indices[axis], plain.size(axis));
    return element.reshape(plain.shape());
  };
  const Array is_visible = for_all(call_for_array(b, mask, positions, mask_extra));
  positions.insert(positions.begin(), score.cast(query.dtype()).value());
  const Array modified = for_all(call_for_array(b, modify, positions, modify_extra)).cast(plain.dtype());
  const Array scores = where(is_visible, modified, -kInfinity);
  const Array has_visible = (~(scores == -kInfinity)).max({-1});
  const Array weights = where(has_visible, scores.sibling(b.emit(ir::Softmax{}, {scores})), 0);
  const Array greatest = scores.max({-1});
  const Array total = where(has_visible, greatest + log(exp(scores - greatest).sum({-1})), -kInfinity);
  return {matmul(weights, for_each_query_head(value, query).widened()).cast(query.dtype()),
          total.squeeze({-1}) / std::numbers::ln2, greatest.squeeze({-1}) / std::numbers::ln2};
}

/// A program records `vmap` as a region, whose calls have the types of one element.
void define_vmap(Operators& ops) {
  const auto named = [](std::string_view schema) { return fmt::format("torch._functorch.predispatch.{}", schema); };
  const auto innermost = [](Site& site) {
    if (site.vmap_indices().empty()) fail("it is outside any vmap");
    return site.vmap_indices().back();
  };
  ops.define(named("lazy_load_decompositions()"), [](Builder& /*b*/) {});
  ops.define(named("_vmap_increment_nesting(batch_size, randomness)"),
             [](Site& site, Ignored, const std::string& randomness) {
               site.vmap_indices().push_back(ir::symbolic_index(site.builder()));
               if (randomness == "different") fail("vmap with randomness='different' is not supported");
             });
  ops.define(named("_vmap_decrement_nesting()"), [=](Site& site) {
    innermost(site);
    site.vmap_indices().pop_back();
  });
  ops.define(named("_add_batch_dim(self, batch_dim, level)"), Sharing::kReinterpreted,
             [=](Site& site, Array x, int64_t dim, Ignored) {
               return gather(x.move_axis(axis_of(dim, x.rank()), 0), {innermost(site)});
             });
  ops.define(named("_remove_batch_dim(self, level, batch_size, out_dim)"), Sharing::kReinterpreted,
             [=](Site& site, Array x, Ignored, Expr count, int64_t dim) {
               return vectorize(x, innermost(site), count).move_axis(0, axis_of(dim, x.rank() + 1));
             });
}

}  // namespace

void define_mapping(Operators& ops) {
  define_vmap(ops);
  ops.define("higher_order.associative_scan(combine_fn, xs, additional_inputs)",
             [](Builder& b, const Subgraph& combine, const Arrays& sequences, const List& extra) {
               return associative_scan(b, combine, sequences, extra);
             });
  // PyTorch cannot serialize the block mask, so the Python package passes its function alone, as eager PyTorch reads
  // it.
  ops.define("higher_order.flex_attention(query, key, value, score_mod, mask_mod, scale, score_buffers, mask_buffers)",
             [](Array query, Array key, Array value, const Subgraph& modify, const Subgraph& mask, Operand scale,
                const List& modify_extra, const List& mask_extra) {
               return flex_attention(query, key, value, modify, mask, scale, modify_extra, mask_extra);
             });
}

}  // namespace lowbeam::aten
