#pragma once

#include "backends/cpu/plan.h"
#include "backends/cpu/target.h"
#include "base/text.h"
#include "passes/lower/prepare_weights.h"
#include "passes/pipeline.h"
#include "support/graphs.h"

namespace lowbeam::testing {

inline cpu::Plan plan_of(const Graph& graph) {
  return cpu::make_plan(passes::optimize_and_prepare(graph, cpu::target()).main);
}

/// The names of the engine's kernels, each of which is one pass over memory.
inline std::string kernel_names(const Graph& graph) {
  return join(plan_of(graph).infos, [](const plan::StepInfo& step) { return step.kernel; });
}

}  // namespace lowbeam::testing
