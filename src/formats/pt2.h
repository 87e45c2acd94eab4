#pragma once

#include "base/bytes.h"
#include "formats/exported_program.h"

namespace lowbeam::formats {

/// Reads what `torch.export.save` wrote, from torch 2.6 on. Weights are views of `file` unless they are compressed.
ExportedProgram read_pt2(const Bytes& file);

}  // namespace lowbeam::formats
