#pragma once

#include <map>
#include <string>

#include "formats/exported_program.h"
#include "ir/graph.h"

namespace lowbeam::aten {

/// How `forward`'s arguments and result map onto the graph's inputs and outputs, as JSON (docs/files.md).
/// The Python package is its main reader. `contiguity` comes from the import.
std::string calling_convention_of(const formats::ExportedProgram& program,
                                  const std::map<std::string, bool>& contiguity = {});

/// For each output of the graph that is part of the result, whether it stands for complex numbers.
std::vector<bool> complex_outputs(const std::string& calling_convention);

/// Whether this input of the user's is an int that may vary. The graph takes it as an int64 of rank 0.
bool is_integer_input(const formats::ExportedProgram& program, const formats::Port& port);

/// Whether the graph has an output for this port. It has none for None or a string.
bool is_computed_output(const formats::Port& port);

/// The calling convention of a function that takes the graph's inputs one by one, and returns a tuple of its outputs.
std::string plain_calling_convention(const ir::Graph& graph);

}  // namespace lowbeam::aten
