// Convolutions on channels-last pictures, each with the rest of its group as an epilogue.
#include <algorithm>

#include "cpu/kernels/convert.h"
#include "cpu/patches.h"
#include "cpu/product.h"
#include "cpu/thread_memos.h"

namespace lowbeam::cpu {
namespace {

/// Writes out the patches of a few pixels at a time, few enough to stay in L2, and multiplies them by the filters.
class ConvolutionStep : public Step {
 public:
  ConvolutionStep(Lowering& lowering, const plan::Task& task, const plan::View& input)
      : groups_(task.group.product.as<ir::PatchProduct>()->groups),
        channels_(lowering.size(sym::floor_div(input.shape.back(), groups_))),
        patches_(lowering, input, task.group.product),
        filters_(lowering, task) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kPatchBytes = 160 << 10;
    /// Each block of pixels reads all the filters again, which fewer pixels than this would not repay.
    constexpr int64_t kLeastPixels = 72;
    const int64_t pixels = patches_.count(frame);
    const int64_t columns = filters_.columns(frame);
    if (pixels == 0 || columns == 0) return;
    const int64_t depth = patches_.taps() * frame[channels_];
    const Blocking widest = Blocking::of(frame.kernels, pixels, columns, depth, 1);
    const int64_t most = std::min(widest.rows, std::max(kPatchBytes / (4 * depth + 1), kLeastPixels));
    const int64_t rows = round_up(ceil_quotient(pixels, ceil_quotient(pixels, most)), frame.kernels.tile_rows);
    const int64_t down = ceil_quotient(pixels, rows);
    const int64_t width =
        Blocking::of(frame.kernels, 1, columns, depth, ceil_quotient(frame.tasks_wanted(), down * groups_)).columns;
    const int64_t across = ceil_quotient(columns, width);
    const ThreadMemos memos(frame, rows * depth);

    frame.pool.run(groups_ * down * across, [&](int64_t task, int thread) {
      const int64_t column = task % across * width;
      const int64_t row = task / across % down * rows;
      const int64_t group = task / across / down;
      const Block block{row, std::min(rows, pixels - row), group * columns + column, std::min(width, columns - column)};
      Scratch& scratch = frame.scratch[thread];
      float* patches = memos.get(thread, task / across, [&](float* floats) {
        patches_.for_each_run(frame, scratch, row, block.rows, [&](const Patches::Run& run) {
          write_out(frame, run, group, {floats, DType::kF32, depth, 1});
        });
      });
      filters_.compute(frame, scratch, {patches, DType::kF32, depth, 1}, {group, column}, block,
                       filters_.address_of(frame, {group, column + width}));
    });
  }

 private:
  void write_out(const Frame& frame, const Patches::Run& run, int64_t group, const Matrix& patches) const {
    const int64_t channels = frame[channels_];
    const int64_t line_length = patches_.width() * channels;
    const int64_t pixel_step = patches_.pixel_step(frame);
    const int64_t tap_step = patches_.tap_step(frame);
    const int64_t pieces = tap_step == channels ? 1 : run.taps;
    const int64_t piece_length = tap_step == channels ? run.taps * channels : channels;
    Matrix target = patches.from(run.first, 0);
    for (const float* line : run.lines) {
      for (int64_t pixel = 0; (line == nullptr || run.taps < patches_.width()) && pixel < run.pixels; ++pixel) {
        std::fill_n(target.at<float>(pixel), line_length, 0.0F);
      }
      for (int64_t piece = 0; line != nullptr && piece < pieces; ++piece) {
        const Matrix source{const_cast<float*>(line), DType::kF32, pixel_step, 1};
        convert(frame.kernels, source.from(0, piece * tap_step + group * channels),
                target.from(0, (run.first_tap + piece) * channels), run.pixels, piece_length);
      }
      target = target.from(0, line_length);
    }
  }

  int64_t groups_;
  /// Those of one group.
  Size channels_;
  Patches patches_;
  Product filters_;
};

/// Each channel has one filter of its own, so vectors run along the channels and the input is read where it lies.
class DepthwiseStep : public Step {
 public:
  DepthwiseStep(Lowering& lowering, const plan::Task& task, const plan::View& input, const plan::View& filters)
      : patches_(lowering, input, task.group.product),
        filters_(lowering.matrices(filters)),
        epilogue_(lowering, task) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kGrain = 1 << 13;
    const int64_t pixels = patches_.count(frame);
    const int64_t channels = frame[filters_.columns.size];
    const int64_t rows = ceil_quotient(kGrain, channels);
    const Matrix filters = filters_.at(frame, 0);
    frame.pool.run(ceil_quotient(pixels, rows), [&](int64_t task, int thread) {
      const Block block{task * rows, std::min(rows, pixels - task * rows), 0, channels};
      Scratch& scratch = frame.scratch[thread];
      Scratch::Scope scope(scratch);
      const Matrix sums{scope.take<float>(rows * channels), DType::kF32, channels, 1};
      const std::optional<Finish> finish = epilogue_.as_finish(frame, scope, block);
      Tap* taps = scope.take<Tap>(patches_.taps());
      patches_.for_each_run(frame, scratch, block.first_row, block.rows, [&](const Patches::Run& run) {
        size_t count = 0;
        for (int64_t line = 0; line < std::ssize(run.lines); ++line) {
          for (int64_t tap = 0; run.lines[line] != nullptr && tap < run.taps; ++tap) {
            taps[count++] = {run.lines[line] + tap * patches_.tap_step(frame),
                             filters.at<float>(line * patches_.width() + run.first_tap + tap)};
          }
        }
        frame.kernels.depthwise({taps, count}, patches_.pixel_step(frame),
                                finish.value_or(Finish{{}, sums}).from(run.first), run.pixels, channels);
      });
      if (!finish) epilogue_.run(frame, scratch, block, sums);
    });
  }

 private:
  Patches patches_;
  Matrices filters_;
  FusedProgram epilogue_;
};

}  // namespace

void lower_convolution(Lowering& lowering, const plan::Task& task) {
  if (lower_winograd(lowering, task)) return;
  const ir::Value product = task.group.product;
  const ir::Value filters = product.input(1);
  const plan::View input = with_float_rows(lowering, task, product.input(0));
  const sym::Expr flops = 2 * sym::product(product.shape()) * filters.size(1);
  if (filters.size(0) == product.as<ir::PatchProduct>()->groups) {
    lowering.add(std::make_unique<ConvolutionStep>(lowering, task, input), task, flops);
    return;
  }
  const plan::View wide = with_float_rows(lowering, task, filters);
  lowering.add(std::make_unique<DepthwiseStep>(lowering, task, input, wide), task, flops);
}

}  // namespace lowbeam::cpu
