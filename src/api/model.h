#pragma once

#include <string>
#include <vector>

#include "formats/exported_program.h"
#include "ir/graph.h"

namespace lowbeam {

/// A program in lowbeam's IR, before any pass or device has had a say.
struct Model {
  ir::Graph graph;
  /// Views of wherever they came from: a mapped file, or a live module.
  ir::Weights weights;
  /// JSON for the Python package.
  std::string calling_convention;
  /// One for each input, or none.
  std::vector<Tensor> sample_inputs;

  static Model import(const formats::ExportedProgram& program);
  /// A .pt2 or an engine file, whatever its name.
  static Model load(const std::string& path);

  /// Writes an engine file.
  void save(const std::string& path) const;
};

}  // namespace lowbeam
