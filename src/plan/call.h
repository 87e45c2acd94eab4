#pragma once

#include <functional>
#include <optional>
#include <span>

#include "base/tensor.h"
#include "sym/bindings.h"

namespace lowbeam::plan {

/// Returns a dense host tensor of this type to write an output into, or `nullopt` to let the engine allocate it.
using OutputPlacer = std::function<std::optional<Tensor>(size_t output, DType dtype, const Extents& shape)>;

/// The total time of a step, which runs many times in one call if it is in a loop.
struct StepTime {
  double seconds = 0;
  int64_t runs = 0;
  /// Why the step did not get the library kernel that it was meant to have.
  std::string fallback{};

  void add(double more) { seconds += more, ++runs; }
};

/// One run of a plan.
struct Call {
  /// The inputs have already been checked against `sizes`.
  std::span<const Tensor> inputs{};
  sym::Bindings sizes{};
  /// May be null.
  const OutputPlacer* placer = nullptr;
  /// For profiling: unless this is empty, each step's time is added to its entry.
  std::span<StepTime> step_times{};

  std::optional<Tensor> place_for(size_t output, DType dtype, const Extents& shape) const {
    return placer != nullptr && *placer ? (*placer)(output, dtype, shape) : std::nullopt;
  }
};

}  // namespace lowbeam::plan
