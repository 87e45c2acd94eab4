#include <algorithm>

#include "backends/cpu/steps/fused_matmul.h"
#include "backends/cpu/steps/patches.h"

namespace lowbeam::cpu {
namespace {

/// Each channel has its own filter, so vectors run along the channels and the input is read in place.
class DepthwiseStep : public Step {
 public:
  DepthwiseStep(Lowering& lowering, const plan::Task& task, const plan::View& input, const plan::View& filters)
      : patches_(lowering, input, task.group.matmul), filters_(lowering.matrices(filters)), epilogue_(lowering, task) {}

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
      const std::optional<InlineEpilogue> chain = epilogue_.as_inline_epilogue(frame, scope, block);
      InlineEpilogue inline_epilogue = chain.value_or(InlineEpilogue());
      if (!chain || !epilogue_.is_one_chain()) inline_epilogue.out = sums;
      const EpiloguePrefetches prefetches = epilogue_.prefetches(frame, block);
      Tap* taps = scope.take<Tap>(patches_.taps());
      patches_.for_each_run(frame, scratch, block.first_row, block.rows, [&](const Patches::Run& run) {
        size_t count = 0;
        for (int64_t line = 0; line < std::ssize(run.lines); ++line) {
          for (int64_t tap = 0; run.lines[line] != nullptr && tap < run.taps; ++tap) {
            taps[count++] = {static_cast<const float*>(run.lines[line]) + tap * patches_.tap_step(frame),
                             filters.at<float>(line * patches_.width() + run.first_tap + tap)};
          }
        }
        frame.kernels.depthwise({taps, count}, patches_.pixel_step(frame), inline_epilogue.from(run.first),
                                prefetches.from(run.first, 0), run.pixels, channels);
      });
      if (!chain) {
        epilogue_.run(frame, scratch, block, sums);
      } else if (!epilogue_.is_one_chain()) {
        epilogue_.finish(frame, scratch, block, sums);
      }
    });
  }

 private:
  Patches patches_;
  Matrices filters_;
  FusedProgram epilogue_;
};

}  // namespace

bool lower_depthwise(Lowering& lowering, const plan::Task& task) {
  const ir::Value matmul = task.group.matmul;
  if (matmul.input(1).size(0) == matmul.as<ir::PatchMatMul>()->groups) return false;
  const plan::View input = with_float_rows(lowering, task, matmul.input(0));
  const plan::View filters = with_float_rows(lowering, task, matmul.input(1));
  lowering.add(std::make_unique<DepthwiseStep>(lowering, task, input, filters), task, convolution_flops(matmul));
  return true;
}

}  // namespace lowbeam::cpu
