// Arithmetic on the dtypes that targets only move and cast (`is_storage_type`).
#pragma once

#include "ir/builder.h"

namespace lowbeam::ir {

/// If the operation would compute on a storage type, builds it in that type's `compute_type`, and casts the result
/// back. Otherwise returns a null value.
Value compute_on_storage_type(Builder& b, const Op& op, const std::vector<Value>& inputs);

}  // namespace lowbeam::ir
