// What the CPU engine would make of a model, found out without reading a weight.
#pragma once

#include <vector>

#include "model/kernel_timing.h"
#include "model/model.h"
#include "passes/quantize/integer_matmuls.h"

namespace lowbeam {

/// The graph that an engine would run. Throws where making the engine would.
ir::Graph optimize_for_cpu(const Model& model);

/// The kernels for such a graph, without shapes or times.
std::vector<KernelTiming> kernels_on_cpu(const ir::Graph& optimized);

/// Empty for a model that has no int8 or uint8 at all.
std::vector<passes::Layer> layers_on_cpu(const Model& model);

}  // namespace lowbeam
