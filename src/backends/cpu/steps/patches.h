#pragma once

#include "backends/cpu/steps/fused_program.h"
#include "base/tensor.h"

namespace lowbeam::cpu {

/// Locates the input patch of each output pixel of a convolution. Pixels are numbered across the batch and all spatial
/// axes. A window is a list of lines, each of which has `width()` taps along the last spatial axis.
class Patches {
 public:
  /// Adjacent pixels of one output row, for which the same taps fall inside the input.
  struct Run {
    /// Relative to the first pixel that was requested.
    int64_t first;
    int64_t pixels;
    /// The range of taps in each line that fall inside the input.
    int64_t first_tap;
    int64_t taps;
    /// For each line, the input channels under the first pixel's `first_tap`. Null for a line that lies in the padding.
    std::span<void* const> lines;
  };

  /// `input` has dense channels.
  Patches(Lowering& lowering, const plan::View& input, ir::Value matmul);

  int64_t count(const Frame& frame) const { return frame[count_]; }
  int64_t pixels_per_image(const Frame& frame) const { return count(frame) / frame[images_.columns.size]; }
  int64_t width() const { return width_; }
  int64_t lines() const { return std::ssize(lines_); }
  int64_t taps() const { return width_ * lines(); }
  /// The distances, in elements, between the inputs of adjacent pixels and between adjacent taps of a line.
  int64_t pixel_step(const Frame& frame) const { return frame[axes_.back().step] * window_.stride.back(); }
  int64_t tap_step(const Frame& frame) const { return frame[axes_.back().step] * window_.dilation.back(); }

  template <class Visit>
  void for_each_run(const Frame& frame, Scratch& scratch, int64_t first, int64_t pixels, Visit visit) const {
    Scratch::Scope scope(scratch);
    const std::span lines(scope.take<void*>(std::ssize(lines_)), lines_.size());
    for (int64_t done = 0; done < pixels;) {
      Run run = run_from(frame, first + done, lines);
      run.first = done;
      run.pixels = std::min(run.pixels, pixels - done);
      visit(run);
      done += run.pixels;
    }
  }

  /// im2col: writes the patches of a block, whose rows are pixels and whose columns are channels, as [pixel, tap,
  /// channel]. They have the input's dtype, and each byte of the padding is `fill`.
  void write_out(const Frame& frame, Scratch& scratch, const Block& block, void* patches, uint8_t fill = 0) const;

  /// Finds the patches of some pixels of a float32 input, to be read in place. `table` gets a pointer to the channels
  /// under each tap of each pixel. Taps in the padding get `zeros`.
  void find_taps(const Frame& frame, Scratch& scratch, int64_t first, int64_t pixels, const float* zeros,
                 const float** table) const;

  /// The same with a pointer for each line, whose taps must be adjacent in memory. The patches of pixels at the ends of
  /// a row are copied into `edges`, which has room for those of all the pixels.
  void find_lines(const Frame& frame, Scratch& scratch, int64_t first, int64_t pixels, const float* zeros, float* edges,
                  const float** table) const;

 private:
  struct Axis {
    Size length;
    Size step;
    Size output_length;
  };

  Run run_from(const Frame& frame, int64_t pixel, std::span<void*> lines) const;

  ir::Sliding window_;
  int64_t width_;
  Size count_;
  /// Where the input starts, and how far apart its images are.
  Matrices images_;
  std::vector<Axis> axes_;
  /// Where each line lies in the window, along all spatial axes but the last.
  std::vector<Extents> lines_;
};

/// Counts the direct method's FLOPs whichever method is used, so that profiles are comparable.
inline sym::Expr convolution_flops(ir::Value matmul) {
  return 2 * sym::product(matmul.shape()) * matmul.input(1).size(1);
}

}  // namespace lowbeam::cpu
