// A convolution on channels-last images with quantized filters. The input may be quantized too.
#include <algorithm>

#include "backends/cpu/steps/fused_matmul.h"
#include "backends/cpu/steps/patches.h"
#include "backends/cpu/steps/thread_memos.h"
#include "ir/quantization.h"

namespace lowbeam::cpu {
namespace {

/// The `Dequantize` of a quantized input.
ir::Value integers_of(ir::Value operand) { return operand.is<ir::Select>() ? operand.input(1) : operand; }

/// im2col: writes out the patches of a few pixels at a time, few enough to stay in L2, and multiplies by the filters.
class QuantizedConvolutionStep : public Step {
 public:
  /// `floats` is given if only some of the input's images may be quantized.
  QuantizedConvolutionStep(Lowering& lowering, const plan::Task& task, const plan::View& input,
                           const std::optional<plan::View>& floats)
      : groups_(task.group.matmul.as<ir::PatchMatMul>()->groups),
        channels_(lowering.size(sym::floor_div(input.shape.back(), groups_))),
        patches_(lowering, input, task.group.matmul),
        filters_(lowering, task) {
    const ir::Value left = task.group.matmul.input(0);
    if (ir::is_fused_operand(left)) zeros_ = lowering.matrices(task.view_of(integers_of(left).input(2)).axes(0, 2));
    if (floats) {
      is_rounded_ = lowering.matrices(task.view_of(left.input(0)).axes(0, 1));
      float_patches_.emplace(lowering, *floats, task.group.matmul);
    }
  }

  void run(const Frame& frame) const override {
    constexpr int64_t kPatchBytes = 160 << 10;
    /// Each block of pixels reads all the filters again, which is not worth it for fewer pixels than this.
    constexpr int64_t kMinPixels = 72;
    const int64_t pixels = patches_.count(frame);
    const int64_t columns = filters_.columns(frame);
    if (pixels == 0 || columns == 0) return;
    const int64_t depth = patches_.taps() * frame[channels_];
    const Blocking widest = Blocking::of(frame.kernels, pixels, columns, depth, 1);
    const int64_t max_rows = std::min(widest.rows, std::max(kPatchBytes / (4 * depth + 1), kMinPixels));
    const int64_t rows = round_up(ceil_quotient(pixels, ceil_quotient(pixels, max_rows)), frame.kernels.tile_rows);
    const int64_t down = ceil_quotient(pixels, rows);
    const int64_t width =
        Blocking::of(frame.kernels, 1, columns, depth, ceil_quotient(frame.tasks_wanted(), down * groups_)).columns;
    const int64_t across = ceil_quotient(columns, width);
    const int64_t stride = IntegerRows::stride_for(frame.kernels, depth);
    const ThreadMemos<float> memos(frame, zeros_ ? 0 : rows * depth);
    const ThreadMemos<uint32_t> integer_memos(frame, zeros_ ? rows * stride : 0);
    const bool has_floats = !are_all_rounded(frame);

    frame.pool.run(groups_ * down * across, [&](int64_t task, int thread) {
      const int64_t column = task % across * width;
      const int64_t row = task / across % down * rows;
      const int64_t group = task / across / down;
      const Block block{row, std::min(rows, pixels - row), group * columns + column, std::min(width, columns - column)};
      Scratch& scratch = frame.scratch[thread];
      if (has_floats) {
        compute_by_image(frame, scratch, block);
        return;
      }
      if (zeros_) {
        uint32_t* words = integer_memos.get(thread, task / across, [&](uint32_t* fresh) {
          prepare_rows(frame, scratch, {row, block.rows, 0, frame[channels_]}, {fresh, stride});
        });
        filters_.compute(frame, scratch, IntegerRows{words, stride}, {group, column}, block);
        return;
      }
      float* patches = memos.get(thread, task / across, [&](float* floats) {
        patches_.write_out(frame, scratch, {row, block.rows, group * frame[channels_], frame[channels_]}, floats);
      });
      filters_.compute(frame, scratch, {patches, DType::kF32, depth, 1}, {group, column}, block, {}, pixels);
    });
  }

 private:
  bool is_rounded(const Frame& frame, int64_t image) const {
    return !is_rounded_ || *is_rounded_->at(frame, 0).at<uint8_t>(0, image) != 0;
  }

  bool are_all_rounded(const Frame& frame) const {
    for (int64_t image = 0; is_rounded_ && image < frame[is_rounded_->columns.size]; ++image) {
      if (!is_rounded(frame, image)) return false;
    }
    return true;
  }

  /// Computes the block image by image, from the integers of quantized images and the floats of the others.
  void compute_by_image(const Frame& frame, Scratch& scratch, const Block& block) const {
    const int64_t depth = patches_.taps() * frame[channels_];
    const int64_t per_image = patches_.pixels_per_image(frame);
    for (int64_t pixel = block.first_row, count = 0; pixel < block.first_row + block.rows; pixel += count) {
      count = std::min(block.first_row + block.rows - pixel, per_image - pixel % per_image);
      const Block inputs{pixel, count, 0, frame[channels_]};
      const Block results{pixel, count, block.first_column, block.columns};
      Scratch::Scope scope(scratch);
      if (is_rounded(frame, pixel / per_image)) {
        const int64_t stride = IntegerRows::stride_for(frame.kernels, depth);
        const IntegerRows rows{scope.take<uint32_t>(count * stride), stride};
        prepare_rows(frame, scratch, inputs, rows);
        filters_.compute(frame, scratch, rows, {0, block.first_column}, results);
      } else {
        auto* patches = scope.take<float>(count * depth);
        float_patches_.value().write_out(frame, scratch, inputs, patches);
        filters_.compute(frame, scratch, {patches, DType::kF32, depth, 1}, {0, block.first_column}, results, {},
                         patches_.count(frame));
      }
    }
  }

  /// Packs the patches of a quantized input. They are padded with the zero point, which may differ between images.
  void prepare_rows(const Frame& frame, Scratch& scratch, const Block& block, const IntegerRows& rows) const {
    const int64_t depth = patches_.taps() * block.columns;
    const int64_t per_image = patches_.pixels_per_image(frame);
    Scratch::Scope scope(scratch);
    auto* bytes = scope.take<uint8_t>(block.rows * depth);
    for (int64_t done = 0, count = 0; done < block.rows; done += count) {
      const int64_t pixel = block.first_row + done;
      count = std::min(block.rows - done, per_image - pixel % per_image);
      const Matrix zeros = zeros_.value().at(frame, 0);
      auto* zero = zeros.at<uint8_t>(pixel / per_image);
      patches_.write_out(frame, scratch, {pixel, count, 0, block.columns}, bytes, *zero);
      frame.kernels.quantized.prepare_rows({bytes, zeros.dtype, depth, 1}, {zero, zeros.dtype, 0, 1}, rows.from(done),
                                           count, depth);
    }
  }

  int64_t groups_;
  /// The number of input channels per group.
  Size channels_;
  Patches patches_;
  FusedMatMul filters_;
  /// For a quantized input, a column with each image's zero point. There is then only one group.
  std::optional<Matrices> zeros_;
  /// If some images may not be quantized: a row of bools that marks those that are, and the float patches for the rest.
  std::optional<Matrices> is_rounded_;
  std::optional<Patches> float_patches_;
};

}  // namespace

bool lower_quantized_convolution(Lowering& lowering, const plan::Task& task) {
  if (!ir::is_fused_operand(task.group.matmul.input(1))) return false;
  const ir::Value left = task.group.matmul.input(0);
  const ir::Value elements = ir::is_fused_operand(left) ? integers_of(left).input() : left;
  plan::View input = ir::is_fused_operand(left) ? task.view_of(elements) : with_float_rows(lowering, task, left);
  if (!input.has_dense_rows()) input = staged(lowering, elements, input, input.dtype);
  std::optional<plan::View> floats;
  if (ir::is_fused_operand(left) && left.is<ir::Select>()) floats = with_float_rows(lowering, task, left.input(2));
  lowering.add(std::make_unique<QuantizedConvolutionStep>(lowering, task, input, floats), task,
               convolution_flops(task.group.matmul));
  return true;
}

}  // namespace lowbeam::cpu
