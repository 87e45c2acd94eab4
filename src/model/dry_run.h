// What the CPU engine would make of a model, found out without reading a weight.
#pragma once

#include <vector>

#include "model/compile.h"
#include "model/kernel_timing.h"
#include "passes/quantize/integer_matmuls.h"

namespace lowbeam {

/// The kernels that the engine would run for the graph of a `Compilation`, without shapes or times.
std::vector<KernelTiming> kernels_on_cpu(const ir::Graph& graph, const CompileOptions& options);

/// Which arithmetic each layer would use, and why. Empty for a model that has no int8 or uint8 at all.
std::vector<passes::Layer> layers_on_cpu(const Compilation& compiled);

/// Throws, as making the engine would, if the memory limit is less than the weights of one step take.
void require_room_for_weights(const Compilation& compiled);

}  // namespace lowbeam
