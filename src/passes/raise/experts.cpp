#include "passes/raise/experts.h"

#include "ir/indexing.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

using ir::Array;

bool picks_matrices(Value node) {
  return node.is<ir::Gather>() && node.inputs().size() == 2 && node.input().rank() == 3 && node.input(1).rank() == 1 &&
         ir::is_static(node.input().shape());
}

// bmm(x[:, None], w[experts]) and bmm(w[experts], x[..., None]) -> unsort(grouped_matmul(sort(x), w))
Value group_by_expert(Rewriter& b, Value node) {
  if (!node.is<ir::MatMul>() || node.rank() != 3 || !is_float(node.dtype())) return {};
  const bool is_on_left = picks_matrices(node.input(0)) && node.size(2) == 1;
  if (!is_on_left && !(picks_matrices(node.input(1)) && node.size(1) == 1)) return {};
  const Value picked = node.input(is_on_left ? 0 : 1);
  const Array weights = is_on_left ? Array(b, picked.input()).transpose() : Array(b, picked.input());
  const Array rows = Array(b, node.input(is_on_left ? 1 : 0)).merge(1, 2);
  Array experts(b, picked.input(1));
  if (picked.as<ir::Gather>()->wraps) experts = where(experts < 0, experts + weights.size(0), experts);

  const Array order = experts.argsort(0);
  const Array ends = (experts <= arange(b, weights.size(0)).unsqueeze(1)).cast(DType::kI64).sum({1}).flatten();
  const Array sorted(b, b.emit(ir::GroupedMatMul{}, {gather(rows, {order}), weights, ends}));
  return gather(sorted, {order.argsort(0)}).reshape(node.shape()).cast(node.dtype());
}

}  // namespace

ir::Graph raise_experts(const ir::Graph& graph) { return rewrite_once(graph, {{group_by_expert}}); }

}  // namespace lowbeam::passes
