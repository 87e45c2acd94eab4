#include "passes/prune/extend_concats.h"

#include <algorithm>
#include <map>

#include "passes/rewrite.h"

namespace lowbeam::passes {

// concat(a, b, c) -> concat(concat(a, b), c), where the graph already has concat(a, b).
ir::Graph extend_concats(const ir::Graph& graph) {
  struct Earlier {
    std::vector<Value> parts;
    Value result;
  };
  std::map<std::pair<int, int>, Earlier> by_first_part_and_axis;
  const Rule extend = [&](Rewriter& b, Value node) {
    const auto* concat = node.as<ir::Concat>();
    if (concat == nullptr) return Value();
    Earlier& earlier = by_first_part_and_axis[{node.input().id(), concat->axis}];
    std::vector<Value> parts = node.inputs();
    const auto [unmatched, added] = std::ranges::mismatch(earlier.parts, parts);
    if (earlier.result && unmatched == earlier.parts.end())
      parts.insert(parts.erase(parts.begin(), added), earlier.result);
    earlier = {node.inputs(), b.concat(parts, concat->axis)};
    return earlier.result;
  };
  return rewrite_once(graph, {&extend, 1});
}

}  // namespace lowbeam::passes
