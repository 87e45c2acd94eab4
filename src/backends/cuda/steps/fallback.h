#pragma once

#include <mutex>

#include "backends/cuda/steps/lowering.h"

namespace lowbeam::cuda {

/// Does a task by the definitions of its nodes, and with less help from the libraries than `lowering` has. It is a plan
/// of its own, made only if it is ever needed, whose arena is the launch's workspace.
class Fallback : public Step {
 public:
  Fallback(Lowering& lowering, plan::Task task);

  Launch prepare(Context& context, const sym::Bindings& sizes) const override;

 private:
  Plan make() const;

  plan::Task task_;
  Libraries libraries_;
  /// The outer plan's numbers for the buffers of the operands and then of the result, and those buffers. In the inner
  /// plan they follow one another from `first_borrowed_` on.
  std::vector<std::pair<int, plan::Buffer>> borrowed_;
  mutable std::once_flag once_;
  mutable Plan plan_;
  mutable size_t first_borrowed_ = 0;
};

}  // namespace lowbeam::cuda
