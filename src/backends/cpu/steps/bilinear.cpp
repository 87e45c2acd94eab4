// Bilinear sampling of channels-last images.
#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/steps/fused_matmul.h"
#include "base/index.h"

namespace lowbeam::cpu {
namespace {

class BilinearStep : public Step {
 public:
  BilinearStep(Lowering& lowering, const plan::Task& task)
      : x_(lowering.matrices(with_float_rows(lowering, task, task.headline().input()))) {
    std::vector<plan::View> views = {task.result};
    for (const ir::Value index : std::span(task.headline().inputs()).subspan(1)) {
      const plan::View& view = task.view_of(index);
      views.push_back(view.reshaped(ir::joined(view.shape, {1})).value());
    }
    plan::merge_axes(views, 1);
    for (size_t i = 0; i < views.size(); ++i) points_.at(i) = lowering.matrices(views[i]);
  }

  void run(const Frame& frame) const override {
    constexpr int64_t kGrain = 1 << 14;
    const int64_t length = frame[points_[0].rows.size];
    const int64_t total = points_[0].count(frame) * length;
    const int64_t share = ceil_quotient(kGrain, frame[x_.columns.size] + 16);
    frame.pool.run(ceil_quotient(total, share), [&](int64_t task, int thread) {
      const int64_t end = std::min(total, (task + 1) * share);
      for (int64_t first = task * share; first < end;) {
        const int64_t count = std::min(end - first, length - first % length);
        std::array<Matrix, 4> run;
        for (size_t i = 0; i < run.size(); ++i) run[i] = points_[i].at(frame, first / length).from(first % length, 0);
        sample(frame, frame.scratch[thread], run, count);
        first += count;
      }
    });
  }

 private:
  void sample(const Frame& frame, Scratch& scratch, const std::array<Matrix, 4>& run, int64_t count) const {
    const auto& [result, images, rows, columns] = run;
    const int64_t channels = frame[x_.columns.size];
    const int64_t height = frame[x_.stack[0].size];
    const int64_t width = frame[x_.rows.size];
    const float* x = x_.stack_start(frame);
    Scratch::Scope scope(scratch);
    const Matrix out =
        result.column_stride == 1 ? result : Matrix{scope.take<float>(count * channels), DType::kF32, channels, 1};
    for (int64_t i = 0; i < count; ++i) {
      const int64_t image = checked_index(*images.at<int64_t>(i), frame[x_.stack[1].size], false);
      const float row = std::clamp(*rows.at<float>(i), -1.0F, static_cast<float>(height));
      const float column = std::clamp(*columns.at<float>(i), -1.0F, static_cast<float>(width));
      if (std::isnan(row + column)) {
        std::fill_n(out.at<float>(i), channels, row + column);
        continue;
      }
      const auto below = [](float at) { return static_cast<int64_t>(at) - (at < 0 && at > -1 ? 1 : 0); };
      const auto weight = [](float at, int64_t pixel) { return 1 - std::abs(at - static_cast<float>(pixel)); };
      std::array<WeightedPixel, 4> pixels{};
      size_t inside = 0;
      for (int64_t y = std::max<int64_t>(below(row), 0); y < std::min(below(row) + 2, height); ++y) {
        for (int64_t z = std::max<int64_t>(below(column), 0); z < std::min(below(column) + 2, width); ++z) {
          pixels[inside++] = {y * frame[x_.stack[0].stride] + z * frame[x_.rows.stride],
                              weight(row, y) * weight(column, z)};
        }
      }
      frame.kernels.blend_pixels(x + image * frame[x_.stack[1].stride], {pixels.data(), inside}, out.at<float>(i),
                                 channels);
    }
    if (out.data != result.data) convert(frame.kernels, out, result, count, channels);
  }

  Matrices x_;
  /// The result, and the three indices. Each has a row for each point.
  std::array<Matrices, 4> points_;
};

}  // namespace

void lower_bilinear(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<BilinearStep>(lowering, task), task);
}

}  // namespace lowbeam::cpu
