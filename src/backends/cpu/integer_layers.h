// Which products the CPU engine runs on the integers of their factors.
#pragma once

#include <string_view>
#include <vector>

#include "passes/quantize/integer_matmuls.h"
#include "passes/rewrite.h"

namespace lowbeam::cpu {

/// The rule that marks quantized operands as factors. If there is a `log`, each product that it meets is added to it.
passes::Rule fuse_quantized_operands(std::vector<passes::Layer>* log = nullptr);

/// Of a product that the rule has met, as a `Layer` has it.
std::string_view arithmetic_of(ir::Value matmul);

}  // namespace lowbeam::cpu
