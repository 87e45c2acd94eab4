#include <algorithm>

#include "backends/cpu/steps/fused_matmul.h"
#include "backends/cpu/steps/patches.h"

namespace lowbeam::cpu {
namespace {

/// A grouped convolution whose groups are too narrow to process one by one. It writes out the patches of a few pixels
/// with all their channels, each group reads its own channels from every tap, and the epilogue gets whole rows.
class NarrowGroupsStep : public Step {
 public:
  NarrowGroupsStep(Lowering& lowering, const plan::Task& task, const plan::View& input)
      : patches_(lowering, input, task.group.matmul),
        groups_(task.group.matmul.input(1).size(0).constant_term()),
        channels_(task.group.matmul.input(1).size(1).constant_term() / patches_.taps()),
        columns_(task.group.matmul.input(1).size(2).constant_term()),
        dtype_(task.group.matmul.input(1).dtype()),
        filters_(lowering.packed(task.group.matmul.input(1), Layout::kPanels)),
        epilogue_(lowering, task) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kPixels = 12;
    const int64_t pixels = patches_.count(frame);
    const int64_t all_channels = groups_ * channels_;
    const Panels filters{frame.buffers[filters_], dtype_, patches_.taps() * channels_, frame.kernels.panel_width};
    // A group may write past its own columns; the next group overwrites those.
    const int64_t width = round_up(groups_ * columns_ + filters.width, 16);

    frame.pool.run(ceil_quotient(pixels, kPixels), [&](int64_t task, int thread) {
      const Block block{task * kPixels, std::min(kPixels, pixels - task * kPixels), 0, groups_ * columns_};
      Scratch& scratch = frame.scratch[thread];
      Scratch::Scope scope(scratch);
      auto* patches = scope.take<float>(block.rows * patches_.taps() * all_channels);
      auto* sums = scope.take<float>(block.rows * width);
      patches_.write_out(frame, scratch, {block.first_row, block.rows, 0, all_channels}, patches);
      for (int64_t group = 0; group < groups_; ++group) {
        frame.kernels.multiply[dtype_]({.a = patches + group * channels_,
                                        .a_stride = patches_.taps() * all_channels,
                                        .b = filters.after(group, columns_).data,
                                        .panel_stride = filters.depth * filters.width,
                                        .c = sums + group * columns_,
                                        .c_stride = width,
                                        .rows = block.rows,
                                        .columns = columns_,
                                        .depth = channels_,
                                        .accumulate = false,
                                        .runs = patches_.taps(),
                                        .gap = all_channels - channels_});
      }
      epilogue_.run(frame, scratch, block, {sums, DType::kF32, width, 1});
    });
  }

 private:
  Patches patches_;
  int64_t groups_;
  /// The numbers of input channels and of filters per group.
  int64_t channels_;
  int64_t columns_;
  DType dtype_;
  int filters_;
  FusedProgram epilogue_;
};

}  // namespace

bool lower_narrow_groups(Lowering& lowering, const plan::Task& task) {
  /// All the filters are read again every few pixels, so they must stay in L2.
  constexpr int64_t kMaxBytes = 640 << 10;
  constexpr int64_t kMaxColumns = 32;
  const ir::Value matmul = task.group.matmul;
  const ir::Value filters = matmul.input(1);
  if (!filters.is<ir::Weight>()) return false;
  const int64_t bytes = filters.type().size_in_bytes().constant_term();
  if (filters.size(0) == 1 || filters.size(2).constant_term() > kMaxColumns || bytes == 0 || bytes > kMaxBytes)
    return false;
  const plan::View input = with_float_rows(lowering, task, matmul.input(0));
  lowering.add(std::make_unique<NarrowGroupsStep>(lowering, task, input), task, convolution_flops(matmul));
  return true;
}

}  // namespace lowbeam::cpu
