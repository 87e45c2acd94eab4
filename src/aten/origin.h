#pragma once

#include "formats/exported_program.h"
#include "ir/graph.h"

namespace lowbeam::aten {

/// The call's operator, its innermost module, and its innermost line of Python outside PyTorch. Directories are
/// omitted, so that files reveal nothing about the author's machine.
ir::Origin origin_of(const formats::Call& call);

}  // namespace lowbeam::aten
