#include "cpu/right_factor.h"

#include "cpu/kernels/gemm.h"

namespace lowbeam::cpu {

RightFactor::RightFactor(Lowering& lowering, const plan::Task& task)
    : dtype_(task.group.product.input(1).dtype()),
      depth_(lowering.size(task.group.product.input(1).size(-2))),
      columns_(lowering.size(task.group.product.input(1).size(-1))) {
  const ir::Value right = task.group.product.input(1);
  if (right.is<ir::Weight>() && right.rank() <= 3) {
    packed_buffer_ = lowering.packed(right);
  } else {
    unpacked_ = lowering.matrices(task.view_of(right));
  }
}

Matrix RightFactor::multiply(const Frame& frame, Scratch& scratch, Scratch::Scope& scope, const Matrix& left,
                             int64_t matrix, const Block& block) const {
  const Kernels& kernels = frame.kernels;
  const int64_t width = round_up(block.columns, kernels.panel_width);
  const Matrix product{scope.take<float>(block.rows * width), DType::kF32, width, 1};
  if (packed_buffer_) {
    const Panels panels{frame.buffers[*packed_buffer_], dtype_, frame[depth_], kernels.panel_width};
    cpu::multiply(kernels, left, panels.after(matrix, frame[columns_]).from(block.first_column), product, block.rows,
                  block.columns);
  } else {
    cpu::multiply(kernels, left, unpacked_.at(frame, matrix).from(0, block.first_column), product, block.rows,
                  block.columns, frame[depth_], scratch);
  }
  return product;
}

plan::View with_float_rows(Lowering& lowering, const plan::Task& task, ir::Value operand) {
  const plan::View& view = task.view_of(operand);
  return view.dtype == DType::kF32 && view.has_dense_rows() ? view : staged(lowering, task, operand);
}

plan::View staged(Lowering& lowering, const plan::Task& task, ir::Value operand) {
  plan::View copy = lowering.temporary({DType::kF32, operand.shape()});
  lower_map(lowering, {{}, {{operand, task.view_of(operand)}}, copy});
  return copy;
}

}  // namespace lowbeam::cpu
