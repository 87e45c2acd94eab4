#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/output_file.h"
#include "formats/engine_file.h"
#include "formats/exported_program.h"
#include "ir/graph.h"
#include "model/options.h"
#include "model/quantized_weights.h"

namespace lowbeam {

struct SaveOptions {
  /// An example may be private, as a prompt is. So an engine file holds only its shapes, unless this is set.
  bool keeps_example = false;
  /// A weight that lies in a safetensors checkpoint is stored as a reference to that file, and not copied.
  bool refers_to_checkpoints = false;
  OutputFiles::Use use = OutputFiles::Use::kLasting;
};

/// A program in lowbeam's IR with its weights. Nothing in it depends on a target, so it is what an engine file holds.
struct Model {
  ir::Graph graph;
  /// Views of the memory that they came in: a mapped file, or a live module.
  ir::Weights weights;
  /// How the arguments and the result of `forward` map onto the graph's inputs and outputs, as JSON.
  std::string calling_convention;
  /// The example: one tensor for each input that is not state. It may be empty.
  std::vector<Tensor> sample_inputs;
  WeightNames weight_names{};
  QuantizedWeights quantized_weights{};
  /// The example's shapes, which may be known even where its values are not.
  std::vector<Extents> example_shapes{};
  /// The weights that a complete checkpoint has: parameters and persistent buffers, but no constants.
  std::set<std::string> state_dict_names{};
  /// Text that goes into the engine file with it, such as a generator's tokenizer.
  formats::Attachments attachments{};
  /// The files that it was read from. Code that reads its weights must afterwards check that these are unchanged.
  InputFiles files{};
  /// The engine file that it came from, as long as saving over that file would lose no precision.
  std::optional<FileVersion> engine_file{};
  /// Weights that `load_for_engine` has left as the file has them. They are not among `weights`.
  NarrowWeights narrow_weights{};

  /// The `given` weights replace the program's own, which then need no data. Of the options it uses only the
  /// target, which decides the form of the model's quantizers.
  static Model import(const formats::ExportedProgram& program, const GivenWeights& given = {},
                      const CompileOptions& options = {});
  /// Reads a .pt2 or an engine file, whatever its name. Of the options it also uses the threads, which quantize the
  /// given weights if the model is quantized.
  static Model load(const std::string& path, const GivenWeights& given = {}, const CompileOptions& options = {});

  /// The same for a model whose weights only `compile` will see. The CPU engine then unpacks them one at a time.
  static Model load_for_engine(const std::string& path, const GivenWeights& given, const CompileOptions& options);

  /// Moves the narrow weights to `weights`.
  void unpack_weights();
  /// Takes a rewritten graph, quantizes the weights that it quantizes, and drops those that it no longer reads.
  /// `frozen` names the weights whose values the rewrite relied on.
  void replace_graph(ir::Graph rewritten, const std::set<std::string>& frozen = {});

  /// The initial value of each input that is state, under the input's name.
  std::vector<NamedTensor> initial_state() const;
  WeightTypes weight_types() const;
  /// For each output of the graph, the model's name for it, such as "logits", or else "output_N".
  std::vector<std::string> output_names() const;
  /// For each output of the graph, whether it stands for complex numbers.
  std::vector<bool> complex_outputs() const;

  /// Writes an engine file. It may replace the engine file that the model came from, but no other input.
  void save(const std::string& path, const SaveOptions& options = {}) const;
  /// The same, for a model whose weights are held elsewhere. They are fetched one at a time.
  void save(const std::string& path, const SaveOptions& options, const WeightTypes& types,
            FunctionRef<Tensor(const std::string&)> fetch) const;
};

}  // namespace lowbeam
