#pragma once

#include "ir/builder.h"

namespace lowbeam::ir {

/// What a composite means, in simpler operations. These may be composites again; expanding on ends in primitives.
/// The composite's operands belong to `builder`.
Value expand(Builder& builder, Value composite);

}  // namespace lowbeam::ir
