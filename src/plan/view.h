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
  /// Whether the elements along the last axis are neighbours.
  bool has_dense_rows() const { return shape.empty() || shape.back() == 1 || strides.back() == 1; }

  /// Nothing if no strides can express it, and a copy is needed.
  std::optional<View> reshaped(const ir::Shape& to) const;
  View permuted(const ir::Axes& order) const;
  View sliced(const ir::Slice& slice) const;
  /// The view for `node`, a view operation on the value that lies here.
  std::optional<View> after(Value node) const;
  /// Just the axes from `first` up to `end`.
  View axes(int first, int end) const;

  bool operator==(const View&) const = default;
};

/// Drops axes of size 1, and merges neighbouring axes that are one run in every view, so that loops are few and long.
/// The views have one shape, but for their last `kept` axes, which are left alone.
void merge_axes(std::span<View> views, int kept = 0);

}  // namespace lowbeam::plan
