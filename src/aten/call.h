#pragma once

#include "aten/scope.h"

namespace lowbeam::aten {

/// Imports one operator call: applies its rule, and models its aliasing and writes. Returns references to its results.
Item import_call(Scope& scope, const formats::Call& call);

}  // namespace lowbeam::aten
