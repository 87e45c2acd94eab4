// The one way from an imported model to a target. Every entry point goes through `compile`.
#pragma once

#include <string>

#include "model/model.h"
#include "model/options.h"
#include "model/targets.h"
#include "passes/lower/prepare_weights.h"
#include "passes/quantize/quantize.h"

namespace lowbeam {

/// A model that has had its options applied, on its way to one target.
struct Compilation {
  Model model;
  CompileOptions options;
  const Target* target;
  /// How the model was quantized, if the options asked for that.
  std::optional<passes::Quantization> quantization{};
  /// If this is set, the model is a decoder, and its engine runs steps over a paged cache of this dtype.
  std::optional<DType> cache_dtype{};

  /// What the passes are told: which nodes the target accepts, and which optional passes run. Engines, writers,
  /// `inspect` and `check` all get it from here, so this is where an option reaches a pass.
  passes::Target legal_set() const { return target->legal_set(model.graph, options); }
  /// The graph after all the passes. Throws `ir::Obstructed`, with every obstacle, if the target cannot express it.
  ir::Graph optimized() const;
  /// For an engine: the optimized graph, split into what runs once on the weights and what runs in each call.
  passes::PreparedGraph prepared() const;
  /// For a target that has a file. If the model is refused, nothing is written.
  PrecisionNotes write(const std::string& path) const;
};

/// Applies the options that change a model, always in this order: the precision, quantization, and fixed sizes. The
/// `weights` have been applied by the import. `target` comes from `choose_target`, which checks the options against it.
Compilation compile(const Model& imported, const CompileOptions& options, const Target& target);

}  // namespace lowbeam
