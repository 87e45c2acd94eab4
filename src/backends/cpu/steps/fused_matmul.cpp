#include "backends/cpu/steps/fused_matmul.h"

#include "backends/cpu/kernels/bfloat16_gemm.h"
#include "ir/quantization.h"

namespace lowbeam::cpu {

FusedMatMul::FusedMatMul(Lowering& lowering, const plan::Task& task)
    : dtype_(task.group.matmul.input(1).dtype()),
      uses_bfloat16_unit_(lowering.kernels().bfloat16 && dtype_ == DType::kBF16),
      is_batch_invariant_(lowering.is_batch_invariant()),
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

Matrix FusedMatMul::unpacked(const Frame& frame, Columns columns) const {
  return unpacked_.at(frame, columns.matrix).from(0, columns.first);
}

bool FusedMatMul::wants_wide_blocks(const Frame& frame, int64_t rows) const {
  if (quantized_) return rows <= kMaxDirectRows;
  if (packed_buffer_) return rows <= kMaxStreamedRows;
  const Matrix b = unpacked_.at(frame, 0);
  return b.row_stride != 1 && is_best_in_place(b, rows, frame[depth_]);
}

Lookahead FusedMatMul::first_slab(const Frame& frame, Columns columns) const {
  return packed_buffer_ && columns.first < frame[columns_] ? panels(frame, columns).first_slab() : Lookahead();
}

void FusedMatMul::with_epilogue(const Frame& frame, Scratch& scratch, const Block& block, const auto& multiply) const {
  if (block.rows == 0) return;
  const auto part = [&](int64_t row, int64_t rows) {
    return Block{block.first_row + row, rows, block.first_column, block.columns};
  };
  const auto take = [&](int64_t row, int64_t rows, const Matrix& strip) {
    epilogue_.run(frame, scratch, part(row, rows), strip);
  };
  const auto finish = [&](int64_t row, int64_t rows, const Matrix& strip) {
    epilogue_.finish(frame, scratch, part(row, rows), strip);
  };
  Scratch::Scope scope(scratch);
  Epilogue epilogue{take, epilogue_.as_inline_epilogue(frame, scope, block), epilogue_.prefetches(frame, block)};
  if (!epilogue_.is_one_chain()) epilogue.finish.emplace(finish);
  multiply(epilogue, scope);
}

void FusedMatMul::compute(const Frame& frame, Scratch& scratch, const Matrix& left, Columns right, const Block& block,
                          const Lookahead& next, int64_t all_rows) const {
  if (is_batch_invariant_) all_rows = 1;
  if (quantized_) {
    with_epilogue(frame, scratch, block, [&](const Epilogue& epilogue, Scratch::Scope& scope) {
      multiply(frame.kernels, scratch, left, quantized_->panels(frame, scope, right.matrix, right.first, block.columns),
               block.rows, block.columns, all_rows, epilogue);
    });
  } else if (!packed_buffer_ && is_best_in_place(unpacked(frame, right), all_rows, frame[depth_])) {
    with_epilogue(frame, scratch, block, [&](const Epilogue& epilogue, Scratch::Scope& /*scope*/) {
      multiply_in_place(frame.kernels, scratch, left, unpacked(frame, right), block.rows, block.columns, frame[depth_],
                        epilogue);
    });
  } else {
    compute(frame, scratch, LeftRows::of(left), right, block, next, all_rows);
  }
}

void FusedMatMul::compute(const Frame& frame, Scratch& scratch, const LeftRows& left, Columns right, const Block& block,
                          const Lookahead& next, int64_t all_rows) const {
  with_epilogue(frame, scratch, block, [&](const Epilogue& epilogue, Scratch::Scope& /*scope*/) {
    const bool is_on_unit = uses_bfloat16_unit_ && all_rows >= kMinBFloat16Rows;
    if (is_on_unit && packed_buffer_) {
      multiply_bfloat16(frame.kernels, scratch, left, panels(frame, right), block.rows, block.columns, next, epilogue);
    } else if (is_on_unit) {
      multiply_bfloat16(frame.kernels, scratch, left, unpacked(frame, right), block.rows, block.columns, frame[depth_],
                        epilogue);
    } else if (packed_buffer_) {
      multiply(frame.kernels, scratch, left, panels(frame, right), block.rows, block.columns, next, epilogue);
    } else {
      multiply(frame.kernels, scratch, left, unpacked(frame, right), block.rows, block.columns, frame[depth_],
               epilogue);
    }
  });
}

void FusedMatMul::compute(const Frame& frame, Scratch& scratch, const IntegerRows& left, Columns right,
                          const Block& block) const {
  with_epilogue(frame, scratch, block, [&](const Epilogue& epilogue, Scratch::Scope& scope) {
    multiply(frame.kernels, scratch, left,
             quantized_.value().panels(frame, scope, right.matrix, right.first, block.columns), block.rows,
             block.columns, {epilogue.take, std::nullopt, epilogue.prefetches});
  });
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
