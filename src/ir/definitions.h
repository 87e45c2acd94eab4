#pragma once

#include "ir/builder.h"

namespace lowbeam::ir {

/// Builds the definition of a composite from simpler operations. These may be composites too, but repeated expansion
/// ends in primitives. The composite's operands must belong to `builder`.
Value expand(Builder& builder, Value composite);

}  // namespace lowbeam::ir
