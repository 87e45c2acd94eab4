#pragma once

#include <vector>

#include "backends/cuda/plan.h"

namespace lowbeam::cuda {

/// A segment of a plan, prepared for one set of sizes.
class Program {
 public:
  Program(const Plan& plan, const plan::Segment& segment, Context& context, const sym::Bindings& sizes);

  /// The size of the arena that it needs.
  int64_t bytes() const { return bytes_; }
  /// Sets the addresses of the scratch buffers in `buffers`, and returns the address of the workspace.
  std::byte* place(std::byte* arena, std::span<std::byte*> buffers) const;

  /// Steps are numbered as in the plan.
  void start(size_t first_step, size_t end_step, const Frame& frame) const;
  bool is_idle(size_t step) const { return !launches_[step - first_step_].start; }
  const std::string& fallback_of(size_t step) const { return launches_[step - first_step_].fallback; }

 private:
  const Plan& plan_;
  size_t first_step_;
  std::vector<Launch> launches_;
  std::vector<std::pair<int, int64_t>> offsets_;
  int64_t workspace_at_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace lowbeam::cuda
