#include "backends/cpu/steps/column_sum.h"

#include <algorithm>
#include <functional>

#include "backends/cpu/kernels/column_sums.h"
#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/steps/fused_matmul.h"

namespace lowbeam::cpu {
namespace {

/// Accumulates in double, so that long columns lose no accuracy. Threads sum bands of rows, and those sums are added.
class ColumnSumStep : public Step {
 public:
  ColumnSumStep(Lowering& lowering, const plan::View& input, const plan::View& result)
      : in_(lowering.matrices(input)), out_(lowering.matrices(result)) {}

  void run(const Frame& frame) const override {
    /// At these sizes a band's sums stay in L1, and take little memory compared with its elements.
    constexpr int64_t kWidest = 1024;
    constexpr int64_t kTallest = 512;
    const int64_t rows = frame[in_.rows.size];
    const int64_t columns = frame[in_.columns.size];
    if (columns == 0) return;
    const int64_t widest = std::min(columns, kWidest);
    const int64_t across = ceil_quotient(columns, widest);
    const int64_t strips = in_.count(frame) * across;
    const int64_t bands = std::max<int64_t>(ceil_quotient(rows, kTallest), 1);
    const auto width_of = [&](int64_t strip) { return std::min(widest, columns - strip % across * widest); };
    const auto corner_of = [&](const Matrices& matrices, int64_t strip) {
      return matrices.at(frame, strip / across).from(0, strip % across * widest);
    };
    const auto store = [&](int64_t strip, double* sums) {
      convert(frame.kernels, {sums, DType::kF64}, corner_of(out_, strip), 1, width_of(strip));
    };

    Scratch::Scope scope(frame.scratch[0]);
    const int64_t stride = round_up(widest, 8);
    auto* partial = scope.take<double>((bands == 1 ? frame.pool.size() : strips * bands) * stride);
    for_each(frame, strips * bands, std::min(rows, kTallest) * widest, [&](int64_t band, int thread) {
      const int64_t strip = band / bands;
      const int64_t top = band % bands * kTallest;
      double* sums = partial + (bands == 1 ? thread : band) * stride;
      std::fill_n(sums, widest, 0.0);
      add_column_sums(corner_of(in_, strip).from(top, 0), std::min(kTallest, rows - top), width_of(strip), sums);
      if (bands == 1) store(strip, sums);
    });
    if (bands == 1) return;
    for_each(frame, strips, bands * widest, [&](int64_t strip, int /*thread*/) {
      double* sums = partial + strip * bands * stride;
      for (int64_t band = 1; band < bands; ++band) {
        std::transform(sums, sums + widest, sums + band * stride, sums, std::plus());
      }
      store(strip, sums);
    });
  }

 private:
  /// Visits `count` items of `size` elements each, in parallel tasks that are large enough to be worth scheduling.
  static void for_each(const Frame& frame, int64_t count, int64_t size, const auto& visit) {
    constexpr int64_t kGrain = 1 << 14;
    const int64_t share = ceil_quotient(kGrain, size + 1);
    frame.pool.run(ceil_quotient(count, share), [&](int64_t task, int thread) {
      for (int64_t item = task * share; item < std::min(count, (task + 1) * share); ++item) visit(item, thread);
    });
  }

  Matrices in_;
  Matrices out_;
};

}  // namespace

bool is_column_sum(ir::Value node) {
  /// Narrower columns are better transposed, and summed as rows.
  constexpr int64_t kWide = 16;
  return node.op() == ir::Op(ir::Reduce{ReduceKind::kSum, {node.rank() - 2}}) && node.dtype() == DType::kF32 &&
         node.size(-1).range().max >= kWide;
}

void lower_column_sum(Lowering& lowering, const plan::Task& task) {
  const plan::View input = with_float_rows(lowering, task, task.headline().input());
  lowering.add(std::make_unique<ColumnSumStep>(lowering, input, task.result), task);
}

}  // namespace lowbeam::cpu
