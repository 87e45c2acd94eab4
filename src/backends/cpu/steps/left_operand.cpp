#include "backends/cpu/steps/left_operand.h"

#include <algorithm>

#include "backends/cpu/steps/fused_matmul.h"
#include "ir/quantization.h"
#include "ir/shapes.h"

namespace lowbeam::cpu {
namespace {

plan::View as_matrices(Lowering& lowering, ir::Value operand, const plan::View& view, DType dtype, bool is_batched) {
  const ir::Shape shape =
      is_batched ? view.shape : ir::Shape{sym::product(ir::leading(view.shape, 1)), view.shape.back()};
  const std::optional<plan::View> in_place = view.reshaped(shape);
  if (in_place && view.dtype == dtype && view.has_dense_rows()) return *in_place;
  return staged(lowering, operand, view, dtype).reshaped(shape).value();
}

}  // namespace

LeftOperand::LeftOperand(Lowering& lowering, const plan::Task& task)
    : is_quantized_(ir::is_fused_operand(task.group.matmul.input())) {
  const ir::Value left = task.group.matmul.input();
  const bool is_batched = task.group.matmul.input(1).rank() > 2;
  const bool is_bytes = is_quantized_ && left.is<ir::Dequantize>();
  const ir::Value operand = is_quantized_ ? left.input() : left;
  const DType dtype = is_bytes ? operand.dtype() : DType::kF32;
  const plan::View view = as_matrices(lowering, operand, task.view_of(operand), dtype, is_batched);
  if (is_bytes) {
    plan::View for_each_row = task.view_of(left.input(2));
    for_each_row.shape = ir::with_size(left.shape(), left.rank() - 1, 1);
    zeros_ = lowering.matrices(as_matrices(lowering, left.input(2), for_each_row, dtype, is_batched));
  }
  elements_ = lowering.matrices(view);
  if (is_quantized_ && !is_bytes) block_ = left.as<ir::RoundRows>()->block;
}

int64_t LeftOperand::tile_rows(const Kernels& kernels) const {
  if (block_ != 0) return IntegerRows::block_kernels(kernels, block_).tile_rows;
  return is_quantized_ ? kernels.quantized.tile_rows : kernels.tile_rows;
}

IntegerRows LeftOperand::prepare(const Frame& frame, Scratch::Scope& scope) const {
  constexpr int64_t kGrain = 1 << 13;
  const int64_t rows = frame[elements_.rows.size];
  const int64_t depth = frame[elements_.columns.size];
  const int64_t stride = IntegerRows::stride_for(frame.kernels, depth, block_);
  const IntegerRows prepared{scope.take<uint32_t>(elements_.count(frame) * rows * stride), stride, block_};
  const int64_t height = ceil_quotient(kGrain, depth + 1);
  const int64_t down = ceil_quotient(rows, height);
  frame.pool.run(elements_.count(frame) * down, [&](int64_t task, int thread) {
    const int64_t matrix = task / down;
    const int64_t top = task % down * height;
    const int64_t count = std::min(height, rows - top);
    const Matrix source = elements_.at(frame, matrix).from(top, 0);
    const IntegerRows target = prepared.from(matrix * rows + top);
    if (zeros_) {
      frame.kernels.quantized.prepare_rows(source, zeros_->at(frame, matrix).from(top, 0), target, count, depth);
    } else {
      round_rows(frame.kernels, frame.scratch[thread], source, target, count, depth);
    }
  });
  return prepared;
}

}  // namespace lowbeam::cpu
