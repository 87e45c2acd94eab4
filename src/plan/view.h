#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace lowbeam::plan {

using ir::Expr;
using ir::Value;

/// Where a value's elements lie in a buffer. Offset and strides count elements; an axis of size 1 has stride 0.
struct View {
  int buffer = -1;
  DType dtype = DType::kF32;
  ir::Shape shape;
  std::vector<Expr> strides;
  Expr offset;

  static View dense(int buffer, const ir::Type& type);

  int rank() const { return static_cast<int>(shape.size()); }
  /// Whether the last axis is contiguous.
  bool has_dense_rows() const { return shape.empty() || shape.back() == 1 || strides.back() == 1; }

  /// Returns `nullopt` if no strides can express the reshape, so that a copy is needed.
  std::optional<View> reshaped(const ir::Shape& to) const;
  View permuted(const ir::Axes& order) const;
  View sliced(const ir::Slice& slice) const;
  /// Applies `node`, a view operation whose operand is this view.
  std::optional<View> after(Value node) const;
  /// Keeps only the axes in [first, end).
  View axes(int first, int end) const;

  bool operator==(const View&) const = default;
};

/// Drops axes of size 1, and merges adjacent axes that are contiguous in every view, so that loops are few and long.
/// The views must have the same shape, except for their last `kept` axes, which are left alone.
void merge_axes(std::span<View> views, int kept = 0);

}  // namespace lowbeam::plan
