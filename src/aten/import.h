#pragma once

#include "formats/exported_program.h"
#include "ir/graph.h"

namespace lowbeam::aten {

// The importer's entry point. To add an operator, start with operators.h.

struct Imported {
  ir::Graph graph;
  /// The weights that the graph uses. They share memory with the program's.
  ir::Weights weights;
  /// The inputs whose strides affect which tensors see a write, and whether each was contiguous in the example.
  std::map<std::string, bool> contiguity{};
};

/// Translates a program into the IR, and checks every result against the type that the program records for it. Throws
/// one `ir::Obstructed` that lists everything that could not be imported.
Imported import_program(const formats::ExportedProgram& program);

}  // namespace lowbeam::aten
