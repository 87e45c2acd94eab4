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
  Arrays start = initial;
  for (const Type& type : stacks) start.emplace_back(b, b.constant({type.dtype, 0}, type.shape));
  return iterate({b, b.size_value(count)}, start, [&](const Arrays& now, Array step) {
    const Array position = backwards ? (count - 1) - step : step;
    Arrays next;
    for (const Array result : body({now.begin(), now.begin() + std::ssize(initial)}, position)) {
      if (next.size() == now.size()) fail("its graph gives too many results");
      const Array old = now[next.size()];
      next.push_back(next.size() < initial.size() ? result.conformed(old.shape()) : scatter(old, {position}, result));
    }
    return next;
  });
}

}  // namespace lowbeam::ir
