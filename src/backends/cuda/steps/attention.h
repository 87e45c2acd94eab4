// The kernels of lowbeam's own for attention, and what they share.
#pragma once

#include "backends/cuda/codegen/kernel.h"

namespace lowbeam::cuda {

/// The views of an `ir::Attention`'s result, queries, keys, values and mask, with their batch axes merged.
std::vector<View> attention_views(const plan::Task& task);

/// Declares `masked`, which maps a query, a key and their scaled dot product to a score. `head` indexes the batch axes.
void declare_mask(KernelWriter& out, const ir::Attention& op, std::span<const View> views,
                  const KernelWriter::Indices& head);

Expr attention_flops(ir::Value node);

/// For half precision.
void lower_flash_attention(Lowering& lowering, const plan::Task& task);
/// For sizes at which there is a single query.
void lower_one_query(Lowering& lowering, const plan::Task& task);

}  // namespace lowbeam::cuda
