// The grouped GEMM of a mixture of experts. Each expert multiplies only its own rows; one without rows is never read.
#include "backends/cpu/steps/fused_matmul.h"
#include "base/error.h"

namespace lowbeam::cpu {
namespace {

class GroupedGemmStep : public Step {
 public:
  GroupedGemmStep(Lowering& lowering, const plan::Task& task, const plan::View& left)
      : left_(lowering.matrices(left)),
        ends_(lowering.matrices(task.view_of(task.group.matmul.input(2)))),
        matmul_(lowering, task) {}

  void run(const Frame& frame) const override {
    const int64_t rows = frame[left_.rows.size];
    const int64_t groups = frame[ends_.columns.size];
    // An extra last group holds the rows that belong to no expert.
    const auto start_of = [&](int64_t group) {
      return group == 0 ? 0 : group > groups ? rows : *ends_.at(frame, 0).at<int64_t>(0, group - 1);
    };
    for (int64_t group = 0; group < groups; ++group) {
      if (start_of(group + 1) >= start_of(group) && start_of(group + 1) <= rows) continue;
      fail("group {} ends at row {}, but must end from {} to {}", group, start_of(group + 1), start_of(group), rows);
    }

    const int64_t columns = matmul_.columns(frame);
    const Blocking blocking = Blocking::of(frame.kernels, rows, columns, frame[left_.columns.size], 1);
    const int64_t across = ceil_quotient(columns, blocking.columns);
    frame.pool.run((groups + 1) * across, [&](int64_t task, int thread) {
      const int64_t group = task / across;
      const int64_t column = task % across * blocking.columns;
      const int64_t end = start_of(group + 1);
      Scratch& scratch = frame.scratch[thread];
      for (int64_t row = start_of(group); row < end; row += blocking.rows) {
        const Block block{row, std::min(blocking.rows, end - row), column,
                          std::min(blocking.columns, columns - column)};
        if (group < groups) {
          matmul_.compute(frame, scratch, left_.at(frame, 0).from(row, 0), {group, column}, block,
                          matmul_.first_slab(frame, {group, column + blocking.columns}), end - start_of(group));
        } else {
          Scratch::Scope scope(scratch);
          const Matrix zeros{scope.zeros(block.rows * block.columns), DType::kF32, block.columns, 1};
          matmul_.epilogue().run(frame, scratch, block, zeros);
        }
      }
    });
  }

 private:
  Matrices left_;
  Matrices ends_;
  FusedMatMul matmul_;
};

}  // namespace

void lower_grouped_gemm(Lowering& lowering, const plan::Task& task) {
  const ir::Value matmul = task.group.matmul;
  const plan::View left = with_float_rows(lowering, task, matmul.input(0));
  lowering.add(std::make_unique<GroupedGemmStep>(lowering, task, left), task,
               2 * sym::product(matmul.shape()) * left.shape.back());
}

}  // namespace lowbeam::cpu
