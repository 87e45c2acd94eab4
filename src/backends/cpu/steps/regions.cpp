// `RoiAlign` and `RoiPool`. Both list the pixels of each bin once, and then reduce every channel over those lists. They
// read the feature map in place, whether its channels are its first axis or its last.
#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/steps/lowering.h"
#include "base/index.h"

namespace lowbeam::cpu {
namespace {

using Pixels = std::vector<WeightedPixel>;

/// One box along one axis of the feature map.
struct Extent {
  float low;
  float high;
  int bins;
  int64_t length;
  int64_t stride;
};

/// Bilinear weights are products of a row's and a column's, so the samples of one axis can be summed first.
void list_pixels(const ir::RoiAlign& op, const Extent& extent, int bin, Pixels& pixels) {
  constexpr float kMaxSamples = 1 << 16;
  const auto scaled = [&](float side) { return side * static_cast<float>(op.bins.scale) - (op.aligned ? 0.5F : 0.0F); };
  const float span = scaled(extent.high) - scaled(extent.low);
  const float size = (op.aligned ? span : std::max(span, 1.0F)) / static_cast<float>(extent.bins);
  const float samples = op.samples > 0 ? static_cast<float>(op.samples) : std::ceil(size);
  if (samples > kMaxSamples)
    fail("a box from {} to {} needs more than {} samples in a bin", extent.low, extent.high, kMaxSamples);
  const auto add = [&](int64_t index, float weight) {
    const auto recent = pixels.end() - std::min<int64_t>(std::ssize(pixels), 2);
    const auto same = std::ranges::find(recent, pixels.end(), index * extent.stride, &WeightedPixel::offset);
    (same != pixels.end() ? *same : pixels.emplace_back(WeightedPixel{index * extent.stride, 0})).weight +=
        weight / samples;
  };
  for (int i = 0; static_cast<float>(i) < samples && extent.length > 0; ++i) {
    const float at =
        scaled(extent.low) + static_cast<float>(bin) * size + (static_cast<float>(i) + 0.5F) * size / samples;
    if (std::isnan(at) || at < -1 || at > static_cast<float>(extent.length)) continue;
    const float clamped = std::clamp(at, 0.0F, static_cast<float>(extent.length - 1));
    const int64_t below = std::min(static_cast<int64_t>(clamped), extent.length - 1);
    add(below, 1 - (clamped - static_cast<float>(below)));
    add(std::min(below + 1, extent.length - 1), clamped - static_cast<float>(below));
  }
}

void list_pixels(const ir::RoiPool& op, const Extent& extent, int bin, Pixels& pixels) {
  const auto rounded = [&](float side) { return std::round(side * static_cast<float>(op.bins.scale)); };
  const float size = std::max(rounded(extent.high) - rounded(extent.low) + 1, 1.0F) / static_cast<float>(extent.bins);
  const auto edge = [&](float within) {
    const float at = std::fmin(std::fmax(within + rounded(extent.low), 0.0F), static_cast<float>(extent.length));
    return std::min(static_cast<int64_t>(at), extent.length);
  };
  const int64_t end = edge(std::ceil(static_cast<float>(bin + 1) * size));
  for (int64_t i = edge(std::floor(static_cast<float>(bin) * size)); i < end; ++i)
    pixels.push_back({i * extent.stride, 1});
}

/// Reduces `channels` adjacent channels over one bin.
void reduce_bin(const ir::RoiAlign& /*op*/, const Kernels& kernels, const float* image,
                std::span<const WeightedPixel> bin, float* out, int64_t channels) {
  if (channels > 1) return kernels.blend_pixels(image, bin, out, channels);
  float sum = 0;
  for (const WeightedPixel& pixel : bin) sum += image[pixel.offset] * pixel.weight;
  *out = sum;
}

void reduce_bin(const ir::RoiPool& /*op*/, const Kernels& /*kernels*/, const float* image,
                std::span<const WeightedPixel> bin, float* out, int64_t channels) {
  std::fill_n(out, channels, bin.empty() ? 0 : std::numeric_limits<float>::lowest());
  for (const WeightedPixel& pixel : bin) {
    for (int64_t i = 0; i < channels; ++i) out[i] = std::max(out[i], image[pixel.offset + i]);
  }
}

template <class Op>
class RegionStep : public Step {
 public:
  RegionStep(Lowering& lowering, const plan::Task& task)
      : op_(*task.headline().as<Op>()),
        x_(lowering.matrices(task.view_of(task.headline().input(0)))),
        images_(lowering.matrices(task.view_of(task.headline().input(1)))),
        boxes_(lowering.matrices(task.view_of(task.headline().input(2)))),
        result_(lowering.matrices(task.result)) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kBoxesPerTask = 4;
    const int64_t count = frame[boxes_.rows.size];
    frame.pool.run(ceil_quotient(count, kBoxesPerTask), [&](int64_t task, int thread) {
      Lists lists;
      for (int64_t box = task * kBoxesPerTask; box < std::min(count, (task + 1) * kBoxesPerTask); ++box) {
        list_bins(frame, box, lists);
        reduce_bins(frame, frame.scratch[thread], box, lists);
      }
    });
  }

 private:
  struct Lists {
    Pixels down;
    std::vector<Pixels> across;
    /// The pixels of all bins, and where each bin's end.
    Pixels pixels;
    std::vector<size_t> ends;

    std::span<const WeightedPixel> bin(size_t index) const {
      return std::span(pixels).first(ends[index]).subspan(index == 0 ? 0 : ends[index - 1]);
    }
  };

  void list_bins(const Frame& frame, int64_t box, Lists& lists) const {
    const Matrix sides = boxes_.at(frame, 0).from(box, 0);
    const auto extent = [&](int side, int bins, const Matrices::Axis& axis) {
      return Extent{*sides.at<float>(0, side), *sides.at<float>(0, side + 2), bins, frame[axis.size],
                    frame[axis.stride]};
    };
    lists.across.resize(op_.bins.columns);
    for (int column = 0; column < op_.bins.columns; ++column) {
      lists.across[column].clear();
      list_pixels(op_, extent(0, op_.bins.columns, x_.columns), column, lists.across[column]);
    }
    lists.pixels.clear(), lists.ends.clear();
    for (int row = 0; row < op_.bins.rows; ++row) {
      lists.down.clear();
      list_pixels(op_, extent(1, op_.bins.rows, x_.rows), row, lists.down);
      for (const Pixels& across : lists.across) {
        for (const WeightedPixel& y : lists.down) {
          for (const WeightedPixel& x : across) lists.pixels.push_back({y.offset + x.offset, y.weight * x.weight});
        }
        lists.ends.push_back(lists.pixels.size());
      }
    }
  }

  void reduce_bins(const Frame& frame, Scratch& scratch, int64_t box, const Lists& lists) const {
    const int64_t channels = frame[x_.stack[0].size];
    const int64_t channel_stride = frame[x_.stack[0].stride];
    const int64_t number =
        checked_index(*images_.at(frame, 0).template at<int64_t>(0, box), frame[x_.stack[1].size], false);
    const float* image = x_.stack_start(frame) + number * frame[x_.stack[1].stride];
    const int64_t bins = std::ssize(lists.ends);
    const int64_t adjacent = channel_stride == 1 ? channels : 1;
    Scratch::Scope scope(scratch);
    const Matrix sums{scope.take<float>(channels * bins), DType::kF32, adjacent > 1 ? 1 : bins, adjacent};
    for (int64_t channel = 0; channel < channels; channel += adjacent) {
      for (int64_t bin = 0; bin < bins; ++bin) {
        reduce_bin(op_, frame.kernels, image + channel * channel_stride, lists.bin(bin), sums.at<float>(channel, bin),
                   adjacent);
      }
    }
    const Matrix out{result_.stack_start(frame) + box * frame[result_.stack[1].stride], DType::kF32,
                     frame[result_.stack[0].stride], frame[result_.columns.stride]};
    const int64_t row_stride = frame[result_.rows.stride];
    const int64_t run = row_stride == op_.bins.columns * out.column_stride ? bins : op_.bins.columns;
    for (int64_t first = 0; first < bins; first += run) {
      const Matrix to{out.at<float>(0) + first / run * row_stride, out.dtype, out.row_stride, out.column_stride};
      convert(frame.kernels, sums.from(0, first), to, channels, run);
    }
  }

  Op op_;
  Matrices x_;
  Matrices images_;
  Matrices boxes_;
  Matrices result_;
};

}  // namespace

void lower_roi_align(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<RegionStep<ir::RoiAlign>>(lowering, task), task);
}

void lower_roi_pool(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<RegionStep<ir::RoiPool>>(lowering, task), task);
}

}  // namespace lowbeam::cpu
