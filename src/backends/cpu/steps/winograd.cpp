// A 3x3 convolution by Winograd's method. A task transforms a few tiles of the input, multiplies them by a band of the
// filters, and transforms the products back, all within L2. The method mixes the pixels of a tile, so the few results
// that a NaN or a huge neighbour has corrupted are recomputed by the direct method.
#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/winograd.h"
#include "backends/cpu/steps/fused_matmul.h"
#include "backends/cpu/steps/patches.h"
#include "backends/cpu/steps/thread_memos.h"
#include "backends/cpu/steps/winograd_choice.h"

namespace lowbeam::cpu {
namespace {

constexpr int64_t kBand = WinogradFilters::kBand;
constexpr int kMaxPlanes = 36;

class WinogradStep : public Step {
 public:
  WinogradStep(Lowering& lowering, const plan::Task& task, const plan::View& input, Layout layout)
      : tile_(winograd_tile(layout)),
        channels_(input.shape.back().constant_term()),
        columns_(task.result.shape.back().constant_term()),
        padding_(task.group.matmul.as<ir::PatchMatMul>()->window.before),
        images_(lowering.matrices(input.axes(0, 3))),
        height_(lowering.size(task.result.shape[1])),
        width_(lowering.size(task.result.shape[2])),
        filters_(lowering.packed(task.group.matmul.input(1), layout)),
        direct_filters_(lowering.packed(task.group.matmul.input(1), Layout::kPanels)),
        epilogue_(lowering, task),
        zeros_(channels_) {}

  void run(const Frame& frame) const override {
    /// Each block of tiles reads all the filters again, and must stay in L2 meanwhile.
    constexpr int64_t kMaxTiles = 30;
    const Grid grid{ceil_quotient(frame[height_], tile_), ceil_quotient(frame[width_], tile_)};
    const int64_t tiles = images_.count(frame) * grid.down * grid.across;
    const int64_t threads = frame.pool.size();
    const int64_t blocks = round_up(ceil_quotient(tiles, kMaxTiles), tiles > threads * kMaxTiles ? threads : 1);
    const int64_t bands = ceil_quotient(columns_, kBand);
    const WinogradFilters filters{reinterpret_cast<float*>(frame.buffers[filters_]), tile_, channels_,
                                  frame.kernels.panel_width};
    const ThreadMemos<float> memos(frame, filters.planes() * plane_size(kMaxTiles, channels_));

    frame.pool.run(blocks * bands, [&](int64_t task, int thread) {
      const int64_t block = task / bands;
      const int64_t first = tiles * block / blocks;
      const int64_t count = tiles * (block + 1) / blocks - first;
      float* inputs = memos.get(thread, block, [&](float* floats) {
        for (int64_t i = 0; i < count; ++i) {
          transform_input(frame, grid.index_of(first + i), planes_at(floats + i * channels_, count, channels_));
        }
      });
      Scratch& scratch = frame.scratch[thread];
      Scratch::Scope scope(scratch);
      auto* products = scope.take<float>(filters.planes() * plane_size(count, kBand));
      const int64_t column = task % bands * kBand;
      multiply_planes(frame.kernels, planes_at(inputs, count, channels_), filters, column,
                      planes_at(products, count, kBand), count);
      for (int64_t done = 0; done < count;) {
        const TileIndex index = grid.index_of(first + done);
        const int64_t neighbours = std::min(count - done, grid.across - index.column);
        store(frame, scratch, planes_at(products + done * kBand, count, kBand), index, neighbours, column);
        done += neighbours;
      }
    });
  }

 private:
  /// `row` and `column` count tiles.
  struct TileIndex {
    int64_t image;
    int64_t row;
    int64_t column;
  };

  /// An output pixel, and where its band of results goes.
  struct Pixel {
    int64_t y;
    int64_t x;
    float* result;
  };

  struct Grid {
    int64_t down;
    int64_t across;

    TileIndex index_of(int64_t tile) const { return {tile / across / down, tile / across % down, tile % across}; }
  };

  /// An odd number of cache lines, so that the planes of one tile do not map to the same cache set.
  static int64_t plane_size(int64_t tiles, int64_t channels) { return round_up(tiles * channels, 32) + 16; }

  Square planes_at(float* data, int64_t tiles, int64_t channels) const {
    return {data, (tile_ + 2) * plane_size(tiles, channels), plane_size(tiles, channels)};
  }

  /// Pointers to the channels of each input pixel under a square window. Its corner is given in output coordinates.
  std::array<const float*, kMaxPlanes> window(const Frame& frame, int64_t image, int64_t top, int64_t left,
                                              int side) const {
    const Matrix input = images_.at(frame, image);
    std::array<const float*, kMaxPlanes> pixels{};
    const float** pixel = pixels.data();
    for (int64_t y = top - padding_[0]; y < top - padding_[0] + side; ++y) {
      for (int64_t x = left - padding_[1]; x < left - padding_[1] + side; ++x) {
        const bool is_inside = y >= 0 && y < frame[images_.rows.size] && x >= 0 && x < frame[images_.columns.size];
        *pixel++ = is_inside ? input.at<float>(y, x) : zeros_.data();
      }
    }
    return pixels;
  }

  void transform_input(const Frame& frame, const TileIndex& index, const Square& planes) const {
    const auto pixels = window(frame, index.image, index.row * tile_, index.column * tile_, tile_ + 2);
    frame.kernels.winograd[tile_].input(pixels.data(), planes, channels_);
  }

  /// Computes some output pixels of one image by the direct method, for the band of filters that starts at `column`.
  void compute_directly(const Frame& frame, Scratch& scratch, int64_t image, std::span<const Pixel> pixels,
                        int64_t column) const {
    constexpr int kTaps = 9;
    const int64_t columns = std::min(kBand, columns_ - column);
    const Panels filters{frame.buffers[direct_filters_], DType::kF32, kTaps * channels_, frame.kernels.panel_width};
    Scratch::Scope scope(scratch);
    const Matrix patches{scope.take<float>(std::ssize(pixels) * filters.depth), DType::kF32, filters.depth, 1};
    for (int64_t i = 0; i < std::ssize(pixels); ++i) {
      const auto taps = window(frame, image, pixels[i].y, pixels[i].x, 3);
      for (int tap = 0; tap < kTaps; ++tap) std::copy_n(taps[tap], channels_, patches.at<float>(i, tap * channels_));
    }
    const auto take = [&](int64_t first, int64_t rows, const Matrix& strip) {
      for (int64_t i = 0; i < rows; ++i) std::copy_n(strip.at<float>(i), columns, pixels[first + i].result);
    };
    multiply(frame.kernels, scratch, LeftRows::of(patches), filters.from(column), std::ssize(pixels), columns, {},
             {take});
  }

  /// Finishes `count` tiles that lie side by side, for the band of filters that starts at `column`.
  void store(const Frame& frame, Scratch& scratch, const Square& products, const TileIndex& index, int64_t count,
             int64_t column) const {
    const int64_t line_size = count * tile_ * kBand;
    Scratch::Scope scope(scratch);
    auto* lines = scope.take<float>(tile_ * line_size);
    auto* inaccurate = scope.take<Pixel>(count * tile_ * tile_);
    Pixel* end = inaccurate;
    const int64_t top = index.row * tile_;
    const int64_t left = index.column * tile_;
    const WinogradKernels& kernels = frame.kernels.winograd[tile_];
    std::array<const float*, kMaxPlanes> planes{};
    for (int64_t i = 0; i < count; ++i) {
      for (int plane = 0; plane < (tile_ + 2) * (tile_ + 2); ++plane) {
        planes[plane] = products.data + plane * products.column_stride + i * kBand;
      }
      const Square outputs{lines + i * tile_ * kBand, line_size, kBand};
      kernels.output(planes.data(), outputs, kBand);
      for (uint32_t positions = kernels.find_inaccurate(planes.data(), outputs, kBand); positions != 0;
           positions &= positions - 1) {
        const int y = std::countr_zero(positions) / tile_;
        const int x = std::countr_zero(positions) % tile_;
        *end = {top + y, left + i * tile_ + x, outputs.data + y * line_size + x * kBand};
        if (end->y < frame[height_] && end->x < frame[width_]) ++end;
      }
    }
    if (end != inaccurate) compute_directly(frame, scratch, index.image, {inaccurate, end}, column);
    for (int64_t y = top; y < std::min(top + tile_, frame[height_]); ++y, lines += line_size) {
      const Block block{(index.image * frame[height_] + y) * frame[width_] + left,
                        std::min(count * tile_, frame[width_] - left), column, std::min(kBand, columns_ - column)};
      epilogue_.run(frame, scratch, block, {lines, DType::kF32, kBand, 1});
    }
  }

  int tile_;
  int64_t channels_;
  int64_t columns_;
  ir::Axes padding_;
  /// One matrix per image, whose elements are pixels.
  Matrices images_;
  Size height_;
  Size width_;
  int filters_;
  int direct_filters_;
  FusedProgram epilogue_;
  std::vector<float> zeros_;
};

}  // namespace

bool lower_winograd(Lowering& lowering, const plan::Task& task) {
  const ir::Value matmul = task.group.matmul;
  if (!matmul.input(1).is<ir::Weight>()) return false;
  const Layout layout = choose_winograd(matmul, lowering.kernels().panel_width).layout;
  if (layout == Layout::kPanels) return false;
  const plan::View input = with_float_rows(lowering, task, matmul.input(0));
  lowering.add(std::make_unique<WinogradStep>(lowering, task, input, layout), task, convolution_flops(matmul),
               "winograd:");
  return true;
}

}  // namespace lowbeam::cpu
