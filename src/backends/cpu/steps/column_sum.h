#pragma once

#include "backends/cpu/steps/lowering.h"

namespace lowbeam::cpu {

/// Whether the node is a float32 sum down the columns of matrices, as over the pixels of a channels-last image.
bool is_column_sum(ir::Value node);

void lower_column_sum(Lowering& lowering, const plan::Task& task);

}  // namespace lowbeam::cpu
