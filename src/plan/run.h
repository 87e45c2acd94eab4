// The part of running a plan that is the same on every device.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/tensor.h"
#include "plan/outline.h"

namespace lowbeam::plan {

/// What `run_segments` asks of a device.
struct DeviceActions {
  /// Returns a copy of an input that the steps can read, or nothing if they can read the input where it is.
  FunctionRef<std::optional<Tensor>(size_t input)> stage_input;
  /// Makes a segment's memory ready for the sizes that are known by now.
  FunctionRef<void(int segment)> prepare;
  FunctionRef<Tensor(size_t output, DType dtype, const Extents& shape)> allocate_output;
  FunctionRef<void(int segment)> run_steps;
  FunctionRef<void(void* to, const std::byte* from, int64_t bytes)> copy_to_host;
  /// Copies the staged form of an input, which the steps have written to, over the input itself.
  FunctionRef<void(const Tensor& input, const Tensor& staged)> write_back;
};

/// Runs the segments in the order that their predicates choose, and returns the outputs. It stores the addresses of the
/// inputs and outputs in `buffers`, and adds the sizes that depend on data to `sizes`.
std::vector<Tensor> run_segments(const Outline& outline, std::span<const Tensor> inputs, sym::Bindings& sizes,
                                 std::span<std::byte*> buffers, const DeviceActions& device);

}  // namespace lowbeam::plan
