// Integers that come from sizes: an iota, or one size as a tensor.
#include "backends/cpu/steps/lowering.h"

namespace lowbeam::cpu {
namespace {

class IotaStep : public Step {
 public:
  IotaStep(Matrices result, Size first) : result_(std::move(result)), first_(first) {}

  void run(const Frame& frame) const override {
    const Matrix result = result_.at(frame, 0);
    for (int64_t i = 0; i < frame[result_.columns.size]; ++i) *result.at<int64_t>(0, i) = frame[first_] + i;
  }

 private:
  Matrices result_;
  Size first_;
};

}  // namespace

void lower_iota(Lowering& lowering, const plan::Task& task) {
  const auto* size = task.headline().as<ir::SizeValue>();
  lowering.add(
      std::make_unique<IotaStep>(lowering.matrices(task.result), lowering.size(size != nullptr ? size->size : 0)),
      task);
}

}  // namespace lowbeam::cpu
