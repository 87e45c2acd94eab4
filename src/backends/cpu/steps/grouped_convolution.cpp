#include <algorithm>

#include "backends/cpu/steps/fused_matmul.h"
#include "backends/cpu/steps/patches.h"
#include "ir/shapes.h"

namespace lowbeam::cpu {
namespace {

/// Whether whole groups fill the vectors, so that `Kernels::groups_in_lanes` applies.
bool fits_in_lanes(ir::Value matmul, int64_t taps, int64_t lanes) {
  const Extents filters = ir::static_sizes(matmul.input(1).shape());
  const int64_t width = filters[2];
  return matmul.input(1).dtype() == DType::kF32 && width > 1 && filters[1] == taps * width && lanes % width == 0 &&
         filters[0] * width % lanes == 0;
}

/// A grouped convolution whose groups are too narrow to process one by one. A task computes all the groups of a few
/// pixels, so the epilogue gets whole rows.
class NarrowGroupsStep : public Step {
 public:
  NarrowGroupsStep(Lowering& lowering, const plan::Task& task, const plan::View& input)
      : patches_(lowering, input, task.group.matmul),
        groups_(task.group.matmul.input(1).size(0).constant_term()),
        channels_(task.group.matmul.input(1).size(1).constant_term() / patches_.taps()),
        columns_(task.group.matmul.input(1).size(2).constant_term()),
        dtype_(task.group.matmul.input(1).dtype()),
        is_in_lanes_(fits_in_lanes(task.group.matmul, patches_.taps(), lowering.kernels().lanes)),
        filters_(lowering.packed(task.group.matmul.input(1), is_in_lanes_ ? Layout::kGroupsInLanes : Layout::kPanels)),
        epilogue_(lowering, task) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kPixels = 12;
    const int64_t pixels = patches_.count(frame);
    const int64_t taps = patches_.taps();
    // A group may write past its own columns; the next group overwrites those.
    const int64_t width = round_up(groups_ * columns_ + frame.kernels.panel_width, 16);
    Scratch::Scope shared(frame.scratch[0]);
    const float* zeros = shared.zeros(groups_ * channels_);

    frame.pool.run(ceil_quotient(pixels, kPixels), [&](int64_t task, int thread) {
      const Block block{task * kPixels, std::min(kPixels, pixels - task * kPixels), 0, groups_ * columns_};
      Scratch& scratch = frame.scratch[thread];
      Scratch::Scope scope(scratch);
      auto* table = scope.take<const float*>(block.rows * taps);
      patches_.find_taps(frame, scratch, block.first_row, block.rows, zeros, table);
      const Matrix sums{scope.take<float>(block.rows * width), DType::kF32, width, 1};
      multiply(frame, {.stride = taps, .table = table, .runs = taps}, sums, block.rows);
      epilogue_.run(frame, scratch, block, sums);
    });
  }

 private:
  void multiply(const Frame& frame, const LeftRows& patches, const Matrix& sums, int64_t pixels) const {
    if (is_in_lanes_) {
      frame.kernels.groups_in_lanes(patches, reinterpret_cast<const float*>(frame.buffers[filters_]), sums, pixels,
                                    groups_, columns_);
      return;
    }
    const Panels filters{frame.buffers[filters_], dtype_, patches_.taps() * channels_, frame.kernels.panel_width};
    for (int64_t group = 0; group < groups_; ++group) {
      frame.kernels.multiply[dtype_]({.a = patches.from(0, group * channels_),
                                      .b = filters.after(group, columns_).data,
                                      .panel_stride = filters.depth * filters.width,
                                      .c = sums.at<float>(0, group * columns_),
                                      .c_stride = sums.row_stride,
                                      .rows = pixels,
                                      .columns = columns_,
                                      .depth = channels_,
                                      .accumulate = false});
    }
  }

  Patches patches_;
  int64_t groups_;
  /// The numbers of input channels and of filters per group.
  int64_t channels_;
  int64_t columns_;
  DType dtype_;
  bool is_in_lanes_;
  int filters_;
  FusedProgram epilogue_;
};

}  // namespace

bool lower_narrow_groups(Lowering& lowering, const plan::Task& task) {
  /// All the filters are read again every few pixels, so they must stay in L2.
  constexpr int64_t kMaxBytes = 640 << 10;
  const ir::Value matmul = task.group.matmul;
  const ir::Value filters = matmul.input(1);
  if (!filters.is<ir::Weight>() || filters.size(0) == 1) return false;
  const int64_t bytes = filters.type().size_in_bytes().constant_term();
  if (filters.size(2).constant_term() >= lowering.kernels().panel_width || bytes == 0 || bytes > kMaxBytes)
    return false;
  const plan::View input = with_float_rows(lowering, task, matmul.input(0));
  lowering.add(std::make_unique<NarrowGroupsStep>(lowering, task, input), task, convolution_flops(matmul));
  return true;
}

}  // namespace lowbeam::cpu
