// Non-maximum suppression. Each box is compared with the boxes kept so far, and threads share the groups.
#include <algorithm>
#include <numeric>

#include "backends/cpu/steps/lowering.h"
#include "base/element.h"

namespace lowbeam::cpu {
namespace {

class NmsStep : public Step {
 public:
  NmsStep(Lowering& lowering, const plan::Task& task)
      : threshold_(static_cast<float>(task.headline().as<ir::Nms>()->threshold)),
        boxes_(lowering.matrices(task.view_of(task.headline().input()))),
        is_kept_(lowering.matrices(task.result)) {
    if (task.headline().inputs().size() > 1) groups_ = lowering.matrices(task.view_of(task.headline().input(1)));
  }

  void run(const Frame& frame) const override {
    const int64_t count = frame[boxes_.rows.size];
    const Matrix groups = groups_ ? groups_->at(frame, 0) : Matrix();
    const auto group_of = [&](int64_t box) { return groups_ ? *groups.at<int64_t>(0, box) : 0; };
    Scratch::Scope scope(frame.scratch[0]);
    const std::span order(scope.take<int64_t>(count), count);
    std::iota(order.begin(), order.end(), 0);
    if (groups_) std::ranges::stable_sort(order, {}, group_of);
    auto* starts = scope.take<int64_t>(count + 1);
    int64_t runs = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (i == 0 || group_of(order[i]) != group_of(order[i - 1])) starts[runs++] = i;
    }
    starts[runs] = count;
    frame.pool.run(runs, [&](int64_t run, int thread) {
      suppress(frame, frame.scratch[thread], order.subspan(starts[run], starts[run + 1] - starts[run]));
    });
  }

 private:
  void suppress(const Frame& frame, Scratch& scratch, std::span<const int64_t> candidates) const {
    const Matrix boxes = boxes_.at(frame, 0);
    const Matrix is_kept = is_kept_.at(frame, 0);
    const int64_t room = round_up(std::ssize(candidates), frame.kernels.lanes);
    Scratch::Scope scope(scratch);
    const Matrix kept{scope.zeros(5 * room), DType::kF32, room, 1};
    int64_t count = 0;
    for (const int64_t candidate : candidates) {
      std::array<float, 5> box{};
      for (int side = 0; side < 4; ++side) box[side] = *boxes.at<float>(candidate, side);
      box[4] = (box[2] - box[0]) * (box[3] - box[1]);
      const bool keeps = !frame.kernels.overlaps_any(box, kept, count, threshold_);
      *is_kept.at<Bool>(0, candidate) = static_cast<Bool>(keeps);
      if (!keeps) continue;
      for (int part = 0; part < 5; ++part) *kept.at<float>(part, count) = box[part];
      ++count;
    }
  }

  float threshold_;
  Matrices boxes_;
  Matrices is_kept_;
  std::optional<Matrices> groups_;
};

}  // namespace

void lower_nms(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<NmsStep>(lowering, task), task);
}

}  // namespace lowbeam::cpu
