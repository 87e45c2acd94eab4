#include "backends/cpu/steps/fused_matmul.h"

#include "ir/quantization.h"

namespace lowbeam::cpu {

FusedMatMul::FusedMatMul(Lowering& lowering, const plan::Task& task)
    : dtype_(task.group.matmul.input(1).dtype()),
      depth_(lowering.size(task.group.matmul.input(1).size(-2))),
      columns_(lowering.size(task.group.matmul.input(1).size(-1))),
      epilogue_(lowering, task) {
  const ir::Value right = task.group.matmul.input(1);
  if (ir::is_fused_operand(right)) {
    quantized_.emplace(lowering, task);
  } else if (right.is<ir::Weight>() && right.rank() <= 3) {
    packed_buffer_ = lowering.packed(right, Layout::kPanels);
  } else {
    unpacked_ = lowering.matrices(task.view_of(right));
  }
}

Panels FusedMatMul::panels(const Frame& frame, Columns columns) const {
  const Panels all{frame.buffers[packed_buffer_.value()], dtype_, frame[depth_], frame.kernels.panel_width};
  return all.after(columns.matrix, frame[columns_]).from(columns.first);
}

bool FusedMatMul::wants_wide_blocks(const Frame& frame, int64_t rows) const {
  if (quantized_) return rows <= kMaxDirectRows;
  if (packed_buffer_) return false;
  const Matrix b = unpacked_.at(frame, 0);
  return b.row_stride != 1 && is_best_in_place(b, rows, frame[depth_]);
}

const void* FusedMatMul::address_of(const Frame& frame, Columns columns) const {
  return packed_buffer_ && columns.first < frame[columns_] ? panels(frame, columns).data : nullptr;
}

void FusedMatMul::compute(const Frame& frame, Scratch& scratch, const Matrix& left, Columns right, const Block& block,
                          const void* next, int64_t all_rows) const {
  if (block.rows == 0) return;
  const auto take = [&](int64_t row, int64_t rows, const Matrix& strip) {
    epilogue_.run(frame, scratch, {block.first_row + row, rows, block.first_column, block.columns}, strip);
  };
  Scratch::Scope scope(scratch);
  const Epilogue epilogue{take, epilogue_.as_inline_epilogue(frame, scope, block), epilogue_.prefetches(frame, block)};
  if (quantized_) {
    multiply(frame.kernels, scratch, left, quantized_->panels(frame, scope, right.matrix, right.first, block.columns),
             block.rows, block.columns, epilogue);
  } else if (packed_buffer_) {
    multiply(frame.kernels, scratch, left, panels(frame, right), block.rows, block.columns, next, epilogue);
  } else if (const Matrix b = unpacked_.at(frame, right.matrix).from(0, right.first);
             is_best_in_place(b, all_rows, frame[depth_])) {
    multiply_in_place(frame.kernels, scratch, left, b, block.rows, block.columns, frame[depth_], epilogue);
  } else {
    multiply(frame.kernels, scratch, left, b, block.rows, block.columns, frame[depth_], epilogue);
  }
}

void FusedMatMul::compute(const Frame& frame, Scratch& scratch, const IntegerRows& left, Columns right,
                          const Block& block) const {
  if (block.rows == 0) return;
  const auto take = [&](int64_t row, int64_t rows, const Matrix& strip) {
    epilogue_.run(frame, scratch, {block.first_row + row, rows, block.first_column, block.columns}, strip);
  };
  Scratch::Scope scope(scratch);
  multiply(frame.kernels, scratch, left,
           quantized_.value().panels(frame, scope, right.matrix, right.first, block.columns), block.rows, block.columns,
           {take, std::nullopt, epilogue_.prefetches(frame, block)});
}

plan::View with_float_rows(Lowering& lowering, const plan::Task& task, ir::Value operand) {
  const plan::View& view = task.view_of(operand);
  return view.dtype == DType::kF32 && view.has_dense_rows() ? view : staged(lowering, operand, view, DType::kF32);
}

plan::View staged(Lowering& lowering, ir::Value operand, const plan::View& view, DType dtype) {
  plan::View copy = lowering.temporary({dtype, view.shape});
  lower_map(lowering, {{}, {{operand, view}}, copy});
  return copy;
}

}  // namespace lowbeam::cpu
