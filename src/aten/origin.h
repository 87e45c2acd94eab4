#pragma once

#include "formats/exported_program.h"
#include "ir/graph.h"

namespace lowbeam::aten {

/// The innermost module, and the innermost line of Python that is not PyTorch's own. Folders are left out, as they
/// tell of the author's machine.
ir::Origin origin_of(const formats::Call& call);

}  // namespace lowbeam::aten
