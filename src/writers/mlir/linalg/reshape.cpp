#include <algorithm>

#include "base/text.h"
#include "writers/mlir/linalg/function.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::linalg {
namespace {

/// A reassociation: the groups of adjacent axes that collapse into one axis, or that one axis expands into.
using Groups = std::vector<ir::Axes>;

/// Splits both shapes wherever their prefixes have provably equal products. Axes of size 1 join a neighbour.
std::pair<Groups, Groups> matching_groups(const ir::Shape& from, const ir::Shape& to) {
  std::pair<Groups, Groups> groups;
  if (from.empty() || to.empty()) return groups;
  const auto prefix = [](const ir::Shape& shape, int end) { return sym::product(std::span(shape).first(end)); };
  const auto add = [](Groups& side, int end) {
    const ir::Axes axes = ir::all_axes(end);
    side.emplace_back(axes.begin() + (side.empty() ? 0 : side.back().back() + 1), axes.end());
  };
  const int from_rank = static_cast<int>(from.size());
  const int to_rank = static_cast<int>(to.size());
  for (int i = 1, next = 1; i < from_rank; ++i) {
    for (int j = next; j < to_rank; ++j) {
      if (prefix(from, i) != prefix(to, j) || (from[i - 1] == 1) != (to[j - 1] == 1)) continue;
      add(groups.first, i);
      add(groups.second, j);
      next = j + 1;
      break;
    }
  }
  add(groups.first, from_rank);
  add(groups.second, to_rank);
  return groups;
}

ir::Type collapsed(const ir::Type& type, const Groups& groups) {
  ir::Type result{type.dtype, {}};
  for (const ir::Axes& group : groups) result.shape.push_back(sym::product(ir::permuted(type.shape, group)));
  return result;
}

std::string groups_text(const Groups& groups) { return "[" + join(groups, bracketed<ir::Axes>) + "]"; }

}  // namespace

TensorValue reshape(Function& function, const TensorValue& tensor, const ir::Shape& shape) {
  const ir::Type type{tensor.type.dtype, shape};
  if (type == tensor.type) return tensor;
  if (std::ranges::count(shape, 0) + std::ranges::count(tensor.type.shape, 0) != 0) return function.empty(type);
  const auto [sources, targets] = matching_groups(tensor.type.shape, shape);

  // Only axes that are statically 1 can collapse to rank 0, or come from it.
  TensorValue result =
      shape.empty() ? function.cast(tensor, {type.dtype, ir::Shape(tensor.type.shape.size(), 1)}) : tensor;
  if (sources.size() != result.type.shape.size()) {
    const ir::Type merged = collapsed(result.type, sources);
    result = {function.op("tensor.collapse_shape {} {} : {} into {}", result.name, groups_text(sources),
                          type_text(result.type), type_text(merged)),
              merged};
  }
  const ir::Type expanded = tensor.type.shape.empty() ? ir::Type{type.dtype, ir::Shape(shape.size(), 1)} : type;
  result = function.cast(result, collapsed(expanded, targets));
  if (targets.size() != shape.size()) {
    const std::string sizes = join(expanded.shape, [&](ir::Expr size) { return function.number_or_size(size); });
    result = {function.op("tensor.expand_shape {} {} output_shape [{}] : {} into {}", result.name, groups_text(targets),
                          sizes, type_text(result.type), type_text(expanded)),
              expanded};
  }
  return function.cast(result, type);
}

}  // namespace lowbeam::mlir::linalg
