// The definitions of the composites in `ops/high_level.h`.
#pragma once

#include <optional>

#include "ir/array.h"

namespace lowbeam::ir {

Array define(const Resize& op, const Arrays& in);
Array define(const GridSample& op, const Arrays& in);
Array define(const ConvTranspose& op, const Arrays& in);
Array define(const GroupNorm& op, const Arrays& in);
Array define(const Recurrent& op, const Arrays& in);
Array define(const Dft& op, const Arrays& in);
Array define(const SearchSorted& op, const Arrays& in);
Array define(const FakeQuantize& op, const Arrays& in);

/// The mean and the variance of each group of channels, as [N, groups, 1].
std::pair<Array, Array> group_statistics(Array x, Expr groups);

/// (x - mean) / sqrt(variance + epsilon) * scale + bias, where the last two are vectors with an element per channel.
Array standardized(Array x, Array mean, Array variance, double epsilon, const std::optional<Array>& scale,
                   const std::optional<Array>& bias);

}  // namespace lowbeam::ir
