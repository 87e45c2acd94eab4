// Weights that the user gives by name, in place of a model's own.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/input_files.h"
#include "formats/exported_program.h"
#include "formats/quantized_checkpoint.h"
#include "ir/graph.h"
#include "model/options.h"

namespace lowbeam {

/// Maps the name of each weight of the model to its name in the graph. That differs if the weight is tied to another,
/// and is empty if the graph does not use the weight.
using WeightNames = std::map<std::string, std::string>;

using WeightTypes = std::map<std::string, ir::Type>;

/// The types of the weights that the graph reads.
WeightTypes weight_types_in(const ir::Graph& graph);

/// What to do with a given name that the model does not have. Checkpoints often hold more than one model needs.
enum class UnexpectedKeys : uint8_t { kRefuse, kIgnore };

struct GivenWeights {
  /// If two have the same name, the later one counts.
  std::vector<NamedTensor> tensors;
  InputFiles files{};
  /// Weights in memory were picked by the caller, but a file that lacks some is probably a shard, or another model's.
  bool must_be_whole = false;
  formats::QuantizerConfig quantizer_config{};

  /// Reads the checkpoints that the options name.
  static GivenWeights from(const CompileOptions& options);
  /// `path` is as for `formats::read_checkpoint`.
  void add_checkpoint(const std::string& path, bool may_be_partial);
};

/// Throws, with a list, if weights that must be whole lack some of `state_dict_names` that the graph uses.
void require_whole(const GivenWeights& given, const WeightNames& names, const std::set<std::string>& state_dict_names);

bool are_equal(const Tensor& a, const Tensor& b);

/// Converts a given float weight to the type's dtype. Throws if the weight still does not have that type.
Tensor as_given(const std::string& name, const Tensor& tensor, const ir::Type& type);

/// Returns the given tensors that the model uses, under the graph's names and converted to the `types` that it has.
/// Throws at a wrong type, at tied weights that differ, and if the model has none of the names.
ir::Weights match_weights(std::span<const NamedTensor> given, const WeightTypes& types, const WeightNames& names,
                          UnexpectedKeys unexpected);

/// The program, with the given tensors in place of its own weights. `ties` is from `aten::find_ties`.
formats::ExportedProgram with_weights(formats::ExportedProgram program, std::span<const NamedTensor> given,
                                      const WeightNames& ties);

}  // namespace lowbeam
