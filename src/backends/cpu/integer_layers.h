// Decides which matmuls the CPU engine runs on quantized operands.
#pragma once

#include <string_view>
#include <vector>

#include "passes/quantize/integer_matmuls.h"
#include "passes/rewrite.h"

namespace lowbeam::cpu {

/// Returns the rule that marks quantized operands as fused into their matmul. If `log` is not null, the rule appends an
/// entry to it for each matmul and attention.
passes::Rule fuse_quantized_operands(std::vector<passes::Layer>* log = nullptr);

/// Whether such a matmul multiplies blocks of activations by weights of 4 or 5 bits.
bool reads_nibble_blocks(ir::Value matmul);

/// The `Layer::arithmetic` of a matmul that the rule has been applied to.
std::string_view arithmetic_of(ir::Value matmul);

}  // namespace lowbeam::cpu
