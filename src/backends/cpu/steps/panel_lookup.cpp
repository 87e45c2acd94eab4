// A lookup in a table that a matmul has packed, as `passes::share_tied_tables` arranges. A row of the table is a column
// of the panels.
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/integer_panels.h"
#include "backends/cpu/steps/lowering.h"
#include "base/index.h"
#include "ir/shapes.h"

namespace lowbeam::cpu {
namespace {

class PanelLookupStep : public Step {
 public:
  PanelLookupStep(Lowering& lowering, const plan::Task& task, ir::Value weight, Layout layout)
      : wraps_(task.headline().as<ir::Gather>()->wraps),
        bits_(quantized_bits(layout)),
        depth_(weight.size(0).constant_term()),
        columns_(weight.size(1).constant_term()),
        buffer_(lowering.packed(weight, layout)),
        result_(lowering.matrices(task.result)) {
    const plan::View& indices = task.view_of(task.headline().input(1));
    indices_ = lowering.matrices(indices.reshaped(ir::joined(indices.shape, {1})).value());
  }

  void run(const Frame& frame) const override {
    constexpr int64_t kShare = 4;
    const int64_t rows = frame[indices_.rows.size];
    const int64_t count = indices_.elements(frame);
    frame.pool.run(ceil_quotient(count, kShare), [&](int64_t task, int /*thread*/) {
      for (int64_t i = task * kShare; i < std::min(count, (task + 1) * kShare); ++i) {
        const int64_t index = *indices_.at(frame, i / rows).at<int64_t>(i % rows);
        read(frame, checked_index(index, columns_, wraps_), result_.at(frame, i / rows).from(i % rows, 0));
      }
    });
  }

 private:
  void read(const Frame& frame, int64_t column, const Matrix& row) const {
    const int64_t width = frame.kernels.panel_width;
    const int64_t within = column % width;
    if (bits_ == 0) {
      const Panels panels{frame.buffers[buffer_], row.dtype, depth_, width};
      const Matrix source = panels.panel(column - within).from(0, within).transposed();
      frame.kernels.convert_strided[row.dtype][row.dtype](source, row, 1, depth_);
      return;
    }
    const IntegerPanels all{reinterpret_cast<uint32_t*>(frame.buffers[buffer_]), row.dtype, bits_, depth_, width};
    const IntegerPanels panel = all.from(column - within);
    for (int64_t i = 0; i < depth_; ++i)
      *row.at<uint8_t>(0, i) = static_cast<uint8_t>(panel.field(i, within) + panel.lowest());
  }

  bool wraps_;
  /// 0 for panels of whole elements.
  int bits_;
  int64_t depth_;
  int64_t columns_;
  int buffer_;
  Matrices result_;
  /// A column for each matrix of the result.
  Matrices indices_;
};

}  // namespace

bool lower_panel_lookup(Lowering& lowering, const plan::Task& task) {
  const ir::Value node = task.headline();
  const ir::Value table = node.input();
  if (node.inputs().size() != 2 || table.op() != ir::Op(ir::Permute{{1, 0}}) || !table.input().is<ir::Weight>())
    return false;
  const std::optional<Layout> layout = lowering.layout_for_matmuls(table.input());
  if (!layout) return false;
  lowering.add(std::make_unique<PanelLookupStep>(lowering, task, table.input(), *layout), task, 0, "panels:");
  return true;
}

}  // namespace lowbeam::cpu
