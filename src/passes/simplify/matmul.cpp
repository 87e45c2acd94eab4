// PyTorch's decompositions force every matmul into `mm` or `bmm` by reshaping and expanding. These rules undo that.
#include "passes/match.h"
#include "passes/simplify/simplify.h"

namespace lowbeam::passes {
namespace {

/// A quantized matmul must read its operands directly: with a view in between, a backend would not find the integers.
bool is_quantized(Value matmul) { return matmul.input(1).is<ir::Dequantize>(); }

// reshape(matmul(x, y)) -> matmul(reshape(x), reshape(y)), where only rows or batches are regrouped. The new reshapes
// cancel those that produced the operands, and the matmul's users can then be fused with it.
Value reshape_before_matmul(Rewriter& b, Value node) {
  if (!node.is<ir::Reshape>()) return {};
  const Value matmul = node.input();
  if ((!matmul.is<ir::MatMul>() && !matmul.is<ir::Linear>()) || !b.is_sole_use(matmul)) return {};
  if (is_quantized(matmul)) return {};
  std::vector<Value> inputs = matmul.inputs();
  const bool is_batched = inputs[1].rank() > 2;
  const int kept = is_batched ? 2 : 1;
  if (node.rank() < kept || ir::trailing(node.shape(), kept) != ir::trailing(matmul.shape(), kept)) return {};
  // With zero columns, equal element counts do not imply equal row counts.
  if (sym::product(ir::leading(node.shape(), kept)) != sym::product(ir::leading(matmul.shape(), kept))) return {};
  for (int i = 0; i < kept; ++i) {
    inputs[i] =
        b.reshape(inputs[i], ir::joined(ir::leading(node.shape(), kept), ir::trailing(inputs[i].shape(), kept)));
  }
  b.set_origin_like(matmul);
  return b.emit(matmul.op(), inputs);
}

// matmul(x, broadcast(w)) -> matmul(x, w), where every batch has the same matrix.
Value share_matrix(Rewriter& b, Value node) {
  if (!node.is<ir::MatMul>() || node.input(1).rank() == 2 || is_quantized(node)) return {};
  const Value matrices = unbroadcast(node.input(1));
  const ir::Shape matrix = ir::trailing(node.input(1).shape(), 2);
  if (matrices.shape() != ir::padded(matrix, matrices.rank())) return {};
  return b.emit(node.op(), {node.input(0), b.reshape(matrices, matrix)});
}

}  // namespace

void add_matmul_rules(std::vector<Rule>& rules) { rules.insert(rules.end(), {reshape_before_matmul, share_matrix}); }

}  // namespace lowbeam::passes
