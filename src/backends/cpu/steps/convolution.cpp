// A convolution on channels-last images, with the rest of its group as an epilogue.
#include <algorithm>

#include "backends/cpu/steps/fused_matmul.h"
#include "backends/cpu/steps/patches.h"
#include "backends/cpu/steps/thread_memos.h"

namespace lowbeam::cpu {
namespace {

/// An indirect convolution: a matmul whose left rows are the patches, read in place through a table of pointers.
class ConvolutionStep : public Step {
 public:
  ConvolutionStep(Lowering& lowering, const plan::Task& task, const plan::View& input)
      : groups_(task.group.matmul.as<ir::PatchMatMul>()->groups),
        channels_(lowering.size(sym::floor_div(input.shape.back(), groups_))),
        patches_(lowering, input, task.group.matmul),
        filters_(lowering, task) {}

  void run(const Frame& frame) const override {
    /// With fewer channels than this, as in an RGB image, a tap is too short to be worth a pointer of its own.
    constexpr int64_t kFewChannels = 32;
    const int64_t pixels = patches_.count(frame);
    const int64_t columns = filters_.columns(frame);
    if (pixels == 0 || columns == 0) return;
    const int64_t channels = frame[channels_];
    const int64_t depth = patches_.taps() * channels;
    const bool by_lines = groups_ == 1 && channels < kFewChannels && patches_.tap_step(frame) == channels;
    const int64_t runs = by_lines ? patches_.lines() : patches_.taps();
    const Blocking blocking =
        Blocking::of(frame.kernels, pixels, columns, depth, ceil_quotient(frame.tasks_wanted(), groups_),
                     filters_.is_packed() ? frame.pool.size() : 1);
    const int64_t across = ceil_quotient(columns, blocking.columns);

    Scratch::Scope scope(frame.scratch[0]);
    const float* zeros = scope.zeros(by_lines ? depth : groups_ * channels);
    const int64_t edges_size = by_lines ? blocking.rows * depth : 0;
    auto* edges = scope.take<float>(frame.pool.size() * edges_size);
    const ThreadMemos<const float*> tables(frame, blocking.rows * runs);

    const int64_t tasks = ceil_quotient(pixels, blocking.rows) * groups_ * across;
    frame.pool.run(tasks, blocking.pieces, [&](const Portion& portion, int thread) {
      const int64_t column = portion.task % across * blocking.columns;
      const int64_t group = portion.task / across % groups_;
      const int64_t top = portion.task / across / groups_ * blocking.rows;
      const int64_t rows = std::min(blocking.rows, pixels - top);
      Scratch& scratch = frame.scratch[thread];
      const float** table = tables.get(thread, top, [&](const float** fresh) {
        by_lines ? patches_.find_lines(frame, scratch, top, rows, zeros, edges + thread * edges_size, fresh)
                 : patches_.find_taps(frame, scratch, top, rows, zeros, fresh);
      });
      const auto [skipped, height] = portion.of(rows, frame.kernels.tile_rows);
      const LeftRows left{.stride = runs, .table = table, .runs = runs};
      const Block block{top + skipped, height, group * columns + column, std::min(blocking.columns, columns - column)};
      const FusedMatMul::Columns next = column + block.columns < columns
                                            ? FusedMatMul::Columns{group, column + block.columns}
                                            : FusedMatMul::Columns{(group + 1) % groups_, 0};
      filters_.compute(frame, scratch, left.from(skipped, group * channels), {group, column}, block,
                       filters_.first_slab(frame, next), pixels);
    });
  }

 private:
  int64_t groups_;
  /// The number of input channels per group.
  Size channels_;
  Patches patches_;
  FusedMatMul filters_;
};

}  // namespace

void lower_convolution(Lowering& lowering, const plan::Task& task) {
  for (const auto lower : {lower_winograd, lower_depthwise, lower_narrow_groups, lower_quantized_convolution}) {
    if (lower(lowering, task)) return;
  }
  const plan::View input = with_float_rows(lowering, task, task.group.matmul.input(0));
  lowering.add(std::make_unique<ConvolutionStep>(lowering, task, input), task, convolution_flops(task.group.matmul));
}

}  // namespace lowbeam::cpu
