// A matmul, with the rest of its group applied to each block of the product while that is still in the cache.
#include "cpu/kernels/gemm.h"
#include "cpu/right_factor.h"

namespace lowbeam::cpu {
namespace {

/// The left factor as one matrix for each matrix of the right one, if the tile can read it where it lies.
std::optional<plan::View> as_left_factor(const plan::View& view, bool is_batched) {
  if (view.dtype != DType::kF32 || !view.has_dense_rows()) return std::nullopt;
  return is_batched ? view : view.reshaped({sym::product(ir::leading(view.shape, 1)), view.shape.back()});
}

class GemmStep : public Step {
 public:
  GemmStep(Lowering& lowering, const plan::Task& task, const plan::View& left)
      : left_(lowering.matrices(left)), right_(lowering, task), epilogue_(lowering, task) {}

  void run(const Frame& frame) const override {
    const int64_t batches = left_.count(frame);
    const int64_t rows = frame[left_.rows.size];
    const int64_t columns = right_.columns(frame);
    if (batches == 0) return;
    const Blocking blocking = Blocking::of(frame.kernels, rows, columns, frame[left_.columns.size],
                                           ceil_quotient(frame.tasks_wanted(), batches));
    const int64_t across = ceil_quotient(columns, blocking.columns);
    const int64_t down = ceil_quotient(rows, blocking.rows);
    frame.pool.run(batches * down * across, [&](int64_t task, int thread) {
      const int64_t batch = task / across / down;
      const int64_t row = task / across % down * blocking.rows;
      const int64_t column = task % across * blocking.columns;
      const Block block{batch * rows + row, std::min(blocking.rows, rows - row), column,
                        std::min(blocking.columns, columns - column)};
      Scratch& scratch = frame.scratch[thread];
      Scratch::Scope scope(scratch);
      epilogue_.run(frame, scratch, block,
                    right_.multiply(frame, scratch, scope, left_.at(frame, batch).from(row, 0), batch, block));
    });
  }

 private:
  Matrices left_;
  RightFactor right_;
  FusedProgram epilogue_;
};

}  // namespace

void lower_gemm(Lowering& lowering, const plan::Task& task) {
  const ir::Value product = task.group.product;
  const ir::Value left = product.input(0);
  const bool is_batched = product.input(1).rank() > 2;
  std::optional<plan::View> view = as_left_factor(task.view_of(left), is_batched);
  if (!view) view = as_left_factor(staged(lowering, task, left), is_batched);
  lowering.add(std::make_unique<GemmStep>(lowering, task, view.value()), task,
               2 * sym::product(product.shape()) * left.size(-1));
}

}  // namespace lowbeam::cpu
