// Lowerings of scans, sorts and searches. Each is a sequence of steps that treat all elements at once.
#pragma once

#include "passes/rewrite.h"

namespace lowbeam::writers {

/// A Hillis-Steele scan: each pass doubles the number of elements that a result covers.
ir::Value scan_by_doubling(passes::Rewriter& b, ir::Value node);

/// Whether an `ArgSort` is neither of short rows nor of bools.
bool needs_full_sort(ir::Value node);

/// Short rows get a rank sort, long rows of bools a scan and a search, and other rows a bitonic sort in a loop.
ir::Value sort_in_parallel(passes::Rewriter& b, ir::Value node);

/// A binary search as a loop. Unrolled, it is a chain of gathers, which compilers fuse into code of exponential size.
ir::Value search_in_loop(passes::Rewriter& b, ir::Value node);

}  // namespace lowbeam::writers
