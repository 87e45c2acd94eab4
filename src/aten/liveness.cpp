#include "aten/liveness.h"

#include <algorithm>

#include "aten/forms.h"

namespace lowbeam::aten {
namespace {

/// Unknown operators outside ATen are assumed to have effects, since a file does not say whether they mutate arguments.
bool may_have_effects(const formats::Call& call) {
  if (call.target == "aten._assert_tensor_metadata.default") return false;
  if (call.target.ends_with("crement_nesting")) return true;  // it opens or closes a vmap
  if (!call.target.starts_with("aten.")) return Operators::all().find(call.target) == nullptr;
  return call.results.empty() || call.target.starts_with("aten._assert") || writes_to_arguments(call);
}

}  // namespace

Liveness::Liveness(const formats::RecordedGraph& graph) {
  for (const formats::Port& port : graph.outputs) mark(port.argument);
  const auto is_live = [this](const formats::Argument& result) { return contains_any(result); };
  for (auto call = graph.calls.rbegin(); call != graph.calls.rend(); ++call) {
    if (!may_have_effects(*call) && std::ranges::none_of(call->results, is_live)) continue;
    for (const auto& argument : call->arguments) mark(argument.second);
    calls_.push_back(&*call);
  }
  std::ranges::reverse(calls_);
}

bool Liveness::contains_any(const formats::Argument& argument) const {
  return std::ranges::any_of(argument.names(), [this](const std::string& name) { return contains(name); });
}

void Liveness::mark(const formats::Argument& argument) {
  for (std::string& name : argument.names()) names_.insert(std::move(name));
}

}  // namespace lowbeam::aten
