// A matmul, with the rest of its group applied to each block of the product while that is still in the cache.
#include <algorithm>
#include <optional>

#include "cpu/fused_program.h"
#include "cpu/kernels/gemm.h"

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
      : left_(lowering.matrices(left)), epilogue_(lowering, task) {
    const ir::Value right = task.group.product.input(1);
    if (right.is<ir::Weight>() && right.rank() == 2) {
      packed_buffer_ = lowering.packed(right);
      right_.dtype = right.dtype();
    } else {
      right_ = lowering.matrices(task.view_of(right));
    }
  }

  void run(const Frame& frame) const override {
    /// More blocks than threads, so that a slow thread does not hold up the rest.
    constexpr int64_t kBlocksPerThread = 4;
    const int64_t batches = left_.count(frame);
    const int64_t rows = frame[left_.rows.size];
    const int64_t depth = frame[left_.columns.size];
    const int64_t columns = epilogue_.columns(frame);
    if (batches == 0) return;
    const int64_t parts = frame.pool.size() == 1 ? 1 : ceil_quotient(kBlocksPerThread * frame.pool.size(), batches);
    const Blocking blocking = Blocking::of(frame.kernels, rows, columns, depth, parts);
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
      const Matrix product{scope.take<float>(blocking.rows * blocking.columns), DType::kF32, blocking.columns, 1};
      const Matrix left = left_.at(frame, batch).from(row, 0);
      if (packed_buffer_) {
        const Panels panels{frame.buffers[*packed_buffer_], right_.dtype, depth, frame.kernels.panel_width};
        multiply(frame.kernels, left, panels.from(column), product, block.rows, block.columns);
      } else {
        multiply(frame.kernels, left, right_.at(frame, batch).from(0, column), product, block.rows, block.columns,
                 depth, scratch);
      }
      epilogue_.run(frame, scratch, block, product);
    });
  }

 private:
  Matrices left_;
  /// Of a packed weight, only its dtype is used.
  Matrices right_;
  std::optional<int> packed_buffer_;
  FusedProgram epilogue_;
};

}  // namespace

void lower_gemm(Lowering& lowering, const plan::Task& task) {
  const ir::Value product = task.group.product;
  const ir::Value left = product.input(0);
  const bool is_batched = product.input(1).rank() > 2;
  std::optional<plan::View> view = as_left_factor(task.view_of(left), is_batched);
  if (!view) {
    const plan::View staged = lowering.temporary({DType::kF32, left.shape()});
    lower_map(lowering, {{}, {{left, task.view_of(left)}}, staged});
    view = as_left_factor(staged, is_batched);
  }
  lowering.add(std::make_unique<GemmStep>(lowering, task, view.value()), task,
               2 * sym::product(product.shape()) * left.size(-1));
}

}  // namespace lowbeam::cpu
