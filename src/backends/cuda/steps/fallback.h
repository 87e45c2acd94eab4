#pragma once

#include <mutex>

#include "backends/cuda/steps/lowering.h"

namespace lowbeam::cuda {

/// Runs a task that a library has refused. It expands the task's nodes into their definitions, at the next level of
/// `Libraries`. The result is a nested plan, which is made on first use and whose arena is the launch's workspace.
class Fallback : public Step {
 public:
  Fallback(Lowering& lowering, plan::Task task);

  Launch prepare(Context& context, const sym::Bindings& sizes) const override;

 private:
  Plan make() const;

  plan::Task task_;
  Libraries libraries_;
  /// The buffers of the operands and then of the result, each with its index in the outer plan. In the nested plan they
  /// are consecutive, starting at `first_borrowed_`.
  std::vector<std::pair<int, plan::Buffer>> borrowed_;
  mutable std::once_flag once_;
  mutable Plan plan_;
  mutable size_t first_borrowed_ = 0;
};

}  // namespace lowbeam::cuda
