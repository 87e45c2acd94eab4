#pragma once

#include "passes/lower/prepare_weights.h"

namespace lowbeam::passes {

/// A language model often looks tokens up in the table whose transpose it multiplies by at the end. This makes the
/// lookups read the columns of that transpose, so that the table is held once.
PreparedGraph share_tied_tables(PreparedGraph graph);

}  // namespace lowbeam::passes
