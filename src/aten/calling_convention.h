#pragma once

#include <string>

#include "formats/exported_program.h"

namespace lowbeam::aten {

/// How `forward`'s arguments and result map onto the graph's inputs and outputs, as JSON (docs/engine-files.md).
/// Only the Python package reads it.
std::string calling_convention_of(const formats::ExportedProgram& program);

/// Whether the graph has an output for this port. It has none for None or a string.
bool is_computed_output(const formats::Port& port);

}  // namespace lowbeam::aten
