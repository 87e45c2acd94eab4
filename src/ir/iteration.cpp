#include "ir/iteration.h"

#include "base/error.h"
#include "ir/indexing.h"

namespace lowbeam::ir {

Arrays iterate_while(const Arrays& initial, const std::function<Arrays(const Arrays&)>& body) {
  Builder& b = initial.front().builder();
  return arrays_of(b, b.loop(values_of(initial),
                             [&](const std::vector<Value>& state) { return values_of(body(arrays_of(b, state))); }));
}

Arrays iterate(Array count, const Arrays& initial, const std::function<Arrays(const Arrays&, Array step)>& body) {
  const auto at_step = [&](Array step, Arrays state) {
    state.insert(state.begin(), {step < count, step});
    return state;
  };
  const Arrays last = iterate_while(at_step(count.filled(0), initial), [&](const Arrays& now) {
    return at_step(now[1] + 1, body({now.begin() + 2, now.end()}, now[1]));
  });
  return {last.begin() + 2, last.end()};
}

Arrays for_each_position(Builder& b, Expr count, bool backwards, const Arrays& initial, const std::vector<Type>& stacks,
                         const LoopBody& body) {
  const Array zero(b, b.constant({DType::kI64, 0}));
  Arrays start = {zero < count, zero};
  start.insert(start.end(), initial.begin(), initial.end());
  for (const Type& type : stacks) start.emplace_back(b, b.constant({type.dtype, 0}, type.shape));
  const std::vector<Value> last = b.loop(values_of(start), [&](const std::vector<Value>& values) {
    const Arrays now = arrays_of(b, values);
    const Array position = backwards ? (count - 1) - now[1] : now[1];
    Arrays next = {now[1] + 1 < count, now[1] + 1};
    for (const Array result : body({now.begin() + 2, now.begin() + 2 + std::ssize(initial)}, position)) {
      if (next.size() == now.size()) fail("its graph gives too many results");
      const Array old = now[next.size()];
      next.push_back(next.size() < 2 + initial.size() ? result.sibling(conform(b, result, old.shape()))
                                                      : scatter(old, {position}, result));
    }
    return values_of(next);
  });
  return arrays_of(b, {last.begin() + 2, last.end()});
}

}  // namespace lowbeam::ir
