#pragma once

#include "formats/exported_program.h"
#include "ir/graph.h"

namespace lowbeam::aten {

struct Imported {
  ir::Graph graph;
  /// Those that the graph uses, as views of the program's.
  ir::Weights weights;
  /// The inputs whose strides decide what a write reaches, each with whether it was contiguous in the example.
  std::map<std::string, bool> contiguity{};
};

/// Translates a program into the IR, and holds every result against the type that the program records for it.
/// Throws one error that lists every obstacle.
Imported import_program(const formats::ExportedProgram& program);

}  // namespace lowbeam::aten
