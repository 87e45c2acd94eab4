#pragma once

#include "aten/scope.h"

namespace lowbeam::aten {

/// Applies the call's rule, and does what the call does to memory. Gives references to its results.
Item import_call(Scope& scope, const formats::Call& call);

}  // namespace lowbeam::aten
