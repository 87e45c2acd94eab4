#pragma once

#include "base/text.h"
#include "cpu/plan.h"
#include "cpu/target.h"
#include "passes/pipeline.h"
#include "passes/prepare_weights.h"
#include "support/graphs.h"

namespace lowbeam::testing {

inline cpu::Plan plan_of(const Graph& graph) {
  return cpu::make_plan(passes::prepare_weights(passes::optimize(graph, cpu::target())).main);
}

/// The passes over memory that the engine makes.
inline std::string kernel_names(const Graph& graph) {
  return join(plan_of(graph).infos, [](const plan::StepInfo& step) { return step.kernel; });
}

}  // namespace lowbeam::testing
