#include "backends/cpu/steps/patches.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/convert.h"

namespace lowbeam::cpu {

Patches::Patches(Lowering& lowering, const plan::View& input, ir::Value matmul)
    : window_(matmul.as<ir::PatchMatMul>()->window),
      width_(matmul.as<ir::PatchMatMul>()->size.back()),
      count_(lowering.size(sym::product(ir::leading(matmul.shape(), 1)))),
      images_(lowering.matrices(input.axes(0, 1))),
      lines_(1) {
  const ir::Axes& size = matmul.as<ir::PatchMatMul>()->size;
  for (int axis = 0; axis < std::ssize(size); ++axis) {
    axes_.push_back({lowering.size(input.shape[axis + 1]), lowering.size(input.strides[axis + 1]),
                     lowering.size(matmul.size(axis + 1))});
    if (axis + 1 == std::ssize(size)) break;
    for (const Extents& line : std::exchange(lines_, {})) {
      for (int64_t tap = 0; tap < size[axis]; ++tap) {
        lines_.emplace_back(line).push_back(tap * window_.dilation[axis] - window_.before[axis]);
      }
    }
  }
}

void Patches::write_out(const Frame& frame, Scratch& scratch, const Block& block, void* patches, uint8_t fill) const {
  const DType dtype = images_.dtype;
  const int64_t channels = block.columns;
  const int64_t line_length = width_ * channels;
  const bool taps_touch = tap_step(frame) == channels;
  for_each_run(frame, scratch, block.first_row, block.rows, [&](const Run& run) {
    Matrix target = Matrix{patches, dtype, taps() * channels, 1}.from(run.first, 0);
    for (void* line : run.lines) {
      for (int64_t pixel = 0; (line == nullptr || run.taps < width_) && pixel < run.pixels; ++pixel) {
        std::memset(target.at(pixel), fill, line_length * size_of(dtype));
      }
      const Matrix source{line, dtype, pixel_step(frame), 1};
      const int64_t taps_at_once = taps_touch ? run.taps : 1;
      for (int64_t tap = 0; line != nullptr && tap < run.taps; tap += taps_at_once) {
        convert(frame.kernels, source.from(0, tap * tap_step(frame) + block.first_column),
                target.from(0, (run.first_tap + tap) * channels), run.pixels, taps_at_once * channels);
      }
      target = target.from(0, line_length);
    }
  });
}

void Patches::find_taps(const Frame& frame, Scratch& scratch, int64_t first, int64_t pixels, const float* zeros,
                        const float** table) const {
  const int64_t stride = taps();
  const int64_t between_pixels = pixel_step(frame);
  const int64_t between_taps = tap_step(frame);
  for_each_run(frame, scratch, first, pixels, [&](const Run& run) {
    const float** column = table + run.first * stride;
    for (const void* line : run.lines) {
      for (int64_t tap = -run.first_tap; tap < width_ - run.first_tap; ++tap, ++column) {
        const bool is_inside = line != nullptr && tap >= 0 && tap < run.taps;
        const float* start = is_inside ? static_cast<const float*>(line) + tap * between_taps : zeros;
        const int64_t step = is_inside ? between_pixels : 0;
        for (int64_t pixel = 0; pixel < run.pixels; ++pixel) column[pixel * stride] = start + pixel * step;
      }
    }
  });
}

void Patches::find_lines(const Frame& frame, Scratch& scratch, int64_t first, int64_t pixels, const float* zeros,
                         float* edges, const float** table) const {
  const int64_t stride = lines();
  const int64_t channels = tap_step(frame);
  const int64_t line_length = width_ * channels;
  for_each_run(frame, scratch, first, pixels, [&](const Run& run) {
    const float** column = table + run.first * stride;
    if (run.taps < width_) {
      write_out(frame, scratch, {first + run.first, run.pixels, 0, channels}, edges);
      for (int64_t i = 0; i < run.pixels * stride; ++i, edges += line_length) column[i] = edges;
      return;
    }
    for (const void* line : run.lines) {
      const float* start = line != nullptr ? static_cast<const float*>(line) : zeros;
      const int64_t step = line != nullptr ? pixel_step(frame) : 0;
      for (int64_t pixel = 0; pixel < run.pixels; ++pixel) column[pixel * stride] = start + pixel * step;
      ++column;
    }
  });
}

Patches::Run Patches::run_from(const Frame& frame, int64_t pixel, std::span<void*> lines) const {
  const size_t last = axes_.size() - 1;
  std::array<int64_t, kMaxRank> coordinates{};
  for (size_t axis = axes_.size(); axis-- > 0; pixel /= frame[axes_[axis].output_length]) {
    coordinates[axis] = pixel % frame[axes_[axis].output_length];
  }

  const int64_t dilation = window_.dilation[last];
  const int64_t start = coordinates[last] * window_.stride[last] - window_.before[last];
  const int64_t room = frame[axes_[last].length] - start;
  const int64_t first_tap = std::min(ceil_quotient(std::max<int64_t>(-start, 0), dilation), width_);
  const int64_t taps = std::clamp(ceil_quotient(std::max<int64_t>(room, 0), dilation), first_tap, width_) - first_tap;
  // Near an edge each pixel is a run of its own.
  const int64_t inside = taps < width_ ? 1 : (room - (width_ - 1) * dilation - 1) / window_.stride[last] + 1;

  auto* image = images_.at(frame, 0).at<std::byte>(0, pixel);
  for (size_t line = 0; line < lines.size(); ++line) {
    int64_t offset = (start + first_tap * dilation) * frame[axes_[last].step];
    bool is_inside = taps > 0;
    for (size_t axis = 0; axis < last; ++axis) {
      const int64_t position = coordinates[axis] * window_.stride[axis] + lines_[line][axis];
      is_inside &= position >= 0 && position < frame[axes_[axis].length];
      offset += position * frame[axes_[axis].step];
    }
    lines[line] = is_inside ? image + offset * size_of(images_.dtype) : nullptr;
  }
  return {0, std::min(inside, frame[axes_[last].output_length] - coordinates[last]), first_tap, taps, lines};
}

}  // namespace lowbeam::cpu
