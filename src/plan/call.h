#pragma once

#include <functional>
#include <optional>
#include <span>

#include "base/tensor.h"
#include "sym/bindings.h"

namespace lowbeam::plan {

/// Gives a dense host tensor of this type for an output to be written to, or nothing to leave that to the engine.
using OutputPlacer = std::function<std::optional<Tensor>(size_t output, DType dtype, const Extents& shape)>;

/// One run of a plan.
struct Call {
  /// They have been checked against `sizes`.
  std::span<const Tensor> inputs{};
  sym::Bindings sizes{};
  /// It may be null.
  const OutputPlacer* placer = nullptr;
  /// If it is not empty, each step's time is added to it.
  std::span<double> step_seconds{};

  std::optional<Tensor> place_for(size_t output, DType dtype, const Extents& shape) const {
    return placer != nullptr && *placer ? (*placer)(output, dtype, shape) : std::nullopt;
  }
};

}  // namespace lowbeam::plan
