#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "formats/exported_program.h"
#include "ir/graph.h"
#include "model/quantized_weights.h"

namespace lowbeam {

struct SaveOptions {
  /// An example may be private, as a prompt is. So an engine file holds only its shapes, unless this is set.
  bool keeps_example = false;
  OutputFiles::Use use = OutputFiles::Use::kLasting;
};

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
  QuantizedWeights quantized_weights{};
  /// For when there are no sample inputs: the shape that each had, or none.
  std::vector<Extents> example_shapes{};
  /// The weights that a whole checkpoint has: parameters and persistent buffers, but no constants.
  std::set<std::string> state_dict_names{};
  /// All that it was read from. Whoever reads its weights must then ask whether these are unchanged.
  InputFiles files{};
  /// The engine file that it came from, as long as saving it there again would lose no precision.
  std::optional<FileVersion> engine_file{};

  /// What each input that is state starts as, under the input's name.
  std::vector<NamedTensor> initial_state() const;

  /// The `given` weights stand in for the program's own, which then need have no data.
  static Model import(const formats::ExportedProgram& program, const GivenWeights& given = {});
  /// A .pt2 or an engine file, whatever its name. `threads` quantize new weights, if the model is quantized.
  static Model load(const std::string& path, const GivenWeights& given = {}, std::optional<int> threads = {});

  /// `precision` is "float16" or "bfloat16", to narrow float32 layers, or empty. The modules that the patterns name
  /// compute in float32 in any case. Throws at a pattern that names none.
  Model with_precision(std::string_view precision, const std::vector<std::string>& keep_float32) const;

  /// With its large float weights quantized: `scheme` is "int8", "int8-weights" or "int4-weights".
  Model quantized(std::string_view scheme, std::optional<int> threads = {}) const;

  /// For each output, whether it stands for complex numbers.
  std::vector<bool> complex_outputs() const;

  /// All of an engine file but the weights.
  formats::EngineDescription description(const SaveOptions& options) const;
  /// Writes an engine file.
  void save(const std::string& path, const SaveOptions& options = {}) const;
};

}  // namespace lowbeam
