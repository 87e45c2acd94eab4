// The few queries that depend on the strides that a program records. They are answered at the example's sizes.
#pragma once

#include "formats/exported_program.h"
#include "ir/type.h"

namespace lowbeam::aten {

bool is_contiguous(const formats::RecordedTensor& tensor);

/// Whether `reshape`, `contiguous` or `to` returned a view rather than a copy.
bool was_viewed(const formats::RecordedTensor& source, const formats::RecordedTensor& result);

/// The axes from the outermost in memory to the innermost. Throws if the elements overlap or have gaps between them.
ir::Axes order_in_memory(const formats::RecordedTensor& tensor);

}  // namespace lowbeam::aten
