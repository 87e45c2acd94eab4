// The definitions of a decoder's composites. Each takes the operands of its operation, in order.
#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

Array attend_causally(const CausalAttention& op, const Arrays& in);
Array write_pages(const PageLayout& layout, const Arrays& in);
Array attend_to_pages(const PagedAttention& op, const Arrays& in);

}  // namespace lowbeam::ir
