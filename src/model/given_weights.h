// Weights that the user gives by name, in place of a model's own.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/input_files.h"
#include "formats/exported_program.h"
#include "ir/graph.h"

namespace lowbeam {

/// For each weight of the model, its name in the graph: its own, that of one that it is tied to, or, if the graph does
/// not use it, none.
using WeightNames = std::map<std::string, std::string>;

/// What becomes of a given name that the model does not have. Checkpoints often hold more than one model needs.
enum class UnexpectedKeys : uint8_t { kRefuse, kIgnore };

struct GivenWeights {
  /// Of two with one name, the later counts.
  std::vector<NamedTensor> tensors;
  InputFiles files{};
  /// Weights in memory were picked by the caller, but a file that lacks some is probably a shard, or another model's.
  bool must_be_whole = false;

  /// `path` is as for `formats::read_checkpoint`.
  void add_checkpoint(const std::string& path, bool may_be_partial);
};

/// Throws, with a list, if weights that must be whole lack some of `state_dict_names` that the graph uses.
void require_whole(const GivenWeights& given, const WeightNames& names, const std::set<std::string>& state_dict_names);

bool are_equal(const Tensor& a, const Tensor& b);

/// A given weight, with floats converted to the type's dtype. Throws if it is then of another type.
Tensor as_given(const std::string& name, const Tensor& tensor, const ir::Type& type);

/// The given tensors that the graph uses, under its names for them, and with floats converted to its dtypes.
/// Throws at a wrong type, at tied weights that differ, and if the model has none of the names.
ir::Weights match_weights(std::span<const NamedTensor> given, const ir::Graph& graph, const WeightNames& names,
                          UnexpectedKeys unexpected);

/// The program, with the given tensors for weights where there are any. `ties` is from `aten::find_ties`.
formats::ExportedProgram with_weights(formats::ExportedProgram program, std::span<const NamedTensor> given,
                                      const WeightNames& ties);

}  // namespace lowbeam
