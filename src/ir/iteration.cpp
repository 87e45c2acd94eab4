#include "ir/iteration.h"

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

}  // namespace lowbeam::ir
