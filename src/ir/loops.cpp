#include "ir/loops.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/limits.h"

namespace lowbeam::ir {

Loops::Loops(const Graph& graph) : homes_(graph), bodies_{{kOutside, {}}} {
  using Numbers = std::set<int>;
  const auto add = [](Numbers& to, const Numbers& more) { to.insert(more.begin(), more.end()); };
  PerValue<Numbers> open(graph);
  std::map<const sym::Atom*, Numbers> open_by_symbol;
  std::map<int, Numbers> open_by_loop;
  Numbers closed;
  for (const Value node : graph.nodes) {
    Numbers& own = open[node];
    for (const Value input : node.inputs()) add(own, open[input]);
    for (const Expr size : open_by_symbol.empty() ? Shape() : sizes_in(node)) {
      for (const sym::Atom* symbol : sym::symbols_in(size)) add(own, open_by_symbol[symbol]);
    }
    if (const auto* carried = node.as<Carried>()) own.insert(carried->loop);
    if (std::ssize(own) > limits::kNesting.max) limits::kNesting.refuse("a loop");
    if (std::ranges::any_of(own, [&](int loop) { return loop <= kOutside || closed.contains(loop); })) {
      fail("{} reads a value of a loop that is not running", name_of(node.op()));
    }
    if (const auto* loop = node.as<Loop>()) {
      add(own, open_by_loop[loop->loop]);
      if (*own.rbegin() != loop->loop) fail("loop {} ends before a loop inside it", loop->loop);
      closed.insert(own.extract(loop->loop));
    }
    if (node.is<BindSize>() && !own.empty()) open_by_symbol[node.as<BindSize>()->symbol.as_atom()] = own;

    // An inner loop starts later, and so has the higher number.
    const int home = homes_[node] = own.empty() ? kOutside : *own.rbegin();
    add(open_by_loop[home], own);
    std::vector<Value>& body = bodies_[home];
    if (!node.is<Carried>()) body.push_back(node);
  }
  if (closed.size() + 1 != bodies_.size()) fail("a loop has no end");
  if (std::ranges::any_of(graph.outputs, [&](Value output) { return homes_[output] != kOutside; })) {
    fail("an output lies inside a loop");
  }
}

}  // namespace lowbeam::ir
