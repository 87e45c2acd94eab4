#pragma once

#include <span>

#include "base/tensor.h"
#include "ir/graph.h"
#include "sym/bindings.h"

namespace lowbeam::reference {

Tensor evaluate_primitive(ir::Value node, std::span<const Tensor> operands, const sym::Bindings& sizes);

}  // namespace lowbeam::reference
