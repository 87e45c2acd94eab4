// Factorizations and triangular solves. Threads divide the work by whole matrices.
#include "backends/cpu/kernels/linalg.h"

#include <algorithm>

#include "backends/cpu/steps/lowering.h"
#include "ir/shapes.h"

namespace lowbeam::cpu {
namespace {

class LinalgStep : public Step {
 public:
  LinalgStep(Lowering& lowering, const plan::Task& task)
      : op_(task.headline().op()),
        a_(lowering.matrices(task.view_of(task.headline().input()))),
        b_(lowering.matrices(task.view_of(task.headline().inputs().back()))) {
    const ir::Shape& shape = task.result.shape;
    const bool is_row = task.headline().is<ir::Factorize>();
    result_ = lowering.matrices(is_row ? task.result.reshaped(ir::with_new_axis(shape, task.result.rank() - 1)).value()
                                       : task.result);
  }

  void run(const Frame& frame) const override {
    constexpr int64_t kGrain = 1 << 11;
    if (result_.elements(frame) == 0) return;
    const int64_t count = a_.count(frame);
    const int64_t share = ceil_quotient(kGrain, result_.elements(frame) / count);
    frame.pool.run(ceil_quotient(count, share), [&](int64_t task, int /*thread*/) {
      LinearAlgebra algebra(frame[a_.rows.size], frame[a_.columns.size]);
      for (int64_t i = task * share; i < std::min(count, (task + 1) * share); ++i) compute(frame, algebra, i);
    });
  }

 private:
  void compute(const Frame& frame, LinearAlgebra& algebra, int64_t index) const {
    const Matrix a = a_.at(frame, index);
    const Matrix result = result_.at(frame, index);
    if (const auto* solve = std::get_if<ir::SolveTriangular>(&op_)) {
      algebra.solve_triangular(a, solve->upper, solve->unit_diagonal, b_.at(frame, index), frame[b_.columns.size],
                               result);
      return;
    }
    switch (const auto [kind, full] = std::get<ir::Factorize>(op_); kind) {
      case ir::FactorKind::kLu: return algebra.lu(a, result);
      case ir::FactorKind::kCholesky: return algebra.cholesky(a, result);
      case ir::FactorKind::kQr: return algebra.qr(a, full, result);
      case ir::FactorKind::kEigh: return algebra.eigh(a, result);
      case ir::FactorKind::kSvd: return algebra.svd(a, full, result);
    }
  }

  ir::Op op_;
  Matrices a_;
  Matrices b_;
  Matrices result_;
};

}  // namespace

void lower_linalg(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<LinalgStep>(lowering, task), task);
}

}  // namespace lowbeam::cpu
