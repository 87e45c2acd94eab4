#pragma once

#include <span>
#include <string>
#include <vector>

#include "api/narrowing.h"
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
  /// One for each input that is not state, or none.
  std::vector<Tensor> sample_inputs;
  WeightNames weight_names{};
  Narrowing narrowing{};

  /// What each input that is state starts as, under the input's name.
  std::vector<NamedTensor> initial_state() const;

  /// The `given` weights stand in for the program's own, which then need have no data.
  static Model import(const formats::ExportedProgram& program, std::span<const NamedTensor> given = {});
  /// A .pt2 or an engine file, whatever its name.
  static Model load(const std::string& path, std::span<const NamedTensor> given = {});

  /// `precision` is "float16" or "bfloat16", to narrow float32 layers, or empty. The modules that the patterns name
  /// compute in float32 in any case. Throws at a pattern that names none.
  Model with_precision(std::string_view precision, const std::vector<std::string>& keep_float32) const;

  /// With its large float weights quantized: `scheme` is "int8", "int8-weights" or "int4-weights".
  Model quantized(std::string_view scheme) const;

  /// For each output, whether it stands for complex numbers.
  std::vector<bool> complex_outputs() const;

  /// All of an engine file but the weights.
  formats::EngineDescription description() const;
  /// Writes an engine file.
  void save(const std::string& path) const;
};

}  // namespace lowbeam
