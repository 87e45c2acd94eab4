#pragma once

#include <unordered_map>
#include <unordered_set>

#include "aten/aliases.h"
#include "aten/liveness.h"
#include "aten/site.h"
#include "aten/sizes.h"

namespace lowbeam::aten {

/// The state that a program and its subgraphs share during import.
struct ImportContext {
  explicit ImportContext(const formats::ExportedProgram& program) : sizes(program, obstacles) {}

  /// Runs `step`. If it throws, records an obstacle and returns false.
  bool attempt(const ir::Origin& origin, const std::function<void()>& step);

  /// `values_of` replaces each reference by its current value. `references_to` gives each value a new memory.
  Item values_of(const Item& references);
  Item references_to(const Item& values);

  ir::Obstacles obstacles;
  Sizes sizes;
  Builder builder;
  Aliases aliases{builder};
  /// The random seed, which is a state input, and the number of draws from it so far.
  Value random_seed;
  int64_t random_draws = 0;
  Arrays vmap_indices;
  Misrecords misrecords;
  /// A loop imports its condition twice, so nested loops can import far more calls than the program lists.
  int64_t imported_calls = 0;
  /// The operands of the calls that failed.
  std::vector<Value> failed_operands;
};

/// Maps the names of one graph to their items. The graph is a program, or the body of a higher-order operator. Tensors
/// are held as references (aliases.h).
class Scope {
 public:
  struct Mode {
    /// Inside a `torch.autocast` region.
    bool autocasts;
    /// Inside a loop.
    bool repeats;
  };

  Scope(ImportContext& context, const formats::RecordedGraph& graph, Mode mode);

  ImportContext& context() const { return context_; }
  const formats::RecordedGraph& graph() const { return graph_; }
  Mode mode() const { return mode_; }
  bool is_live(const std::string& name) const { return live_.contains(name); }

  /// Binds `name` to the item, after checking the item against the type that the program records.
  void bind(const std::string& name, const Item& item);
  /// Rebinds a name without a check, as `unsqueeze_` needs.
  void rebind(const std::string& name, const Item& item) { items_[name] = item; }

  /// Binds the results of a failed call to placeholders of the recorded types, where possible, so that import can
  /// continue.
  void bind_placeholders(const formats::Argument& result);

  Item item(const formats::Argument& argument);

  /// Imports the live calls, and records an obstacle for each that fails.
  void import_calls();

 private:
  void record_failed_operands(const formats::Call& call);
  /// Imports a subgraph with these inputs, and returns its outputs.
  List enter(const formats::RecordedGraph& body, const List& inputs, Mode mode);
  Item inline_region(const formats::Call& call);
  void bind_results(const std::vector<formats::Argument>& results, const Item& item);
  Value as_recorded(Value reference, const formats::RecordedTensor& recorded);
  Item named_item(const std::string& name);

  ImportContext& context_;
  const formats::RecordedGraph& graph_;
  Mode mode_;
  Liveness live_;
  std::unordered_set<std::string> blocked_;
  std::unordered_map<std::string, Item> items_;
};

}  // namespace lowbeam::aten
