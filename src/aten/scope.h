#pragma once

#include <unordered_map>
#include <unordered_set>

#include "aten/aliases.h"
#include "aten/liveness.h"
#include "aten/sizes.h"

namespace lowbeam::aten {

/// What all the graphs of a program share while it is imported.
struct Translation {
  explicit Translation(const formats::ExportedProgram& program) : sizes(program, obstacles) {}

  /// Runs one step. If it fails, notes why.
  bool attempt(const ir::Origin& origin, const std::function<void()>& step);

  /// The item with each reference replaced by what it holds now, and with each value put in memory of its own.
  Item values_of(const Item& references);
  Item references_to(const Item& values);

  ir::Obstacles obstacles;
  Sizes sizes;
  Builder builder;
  Aliases aliases{builder};
  /// The state that random numbers are made from, and how many operators have drawn on it.
  Value random_seed;
  int64_t random_draws = 0;
  /// A loop imports its test twice, so nested loops can come to far more calls than the program lists.
  int64_t imported_calls = 0;
  /// The operands of the calls that failed.
  std::vector<Value> unread;
};

/// The names of one graph: a program, or the body of a higher-order operator. Tensors are references (aliases.h).
class Scope {
 public:
  struct Mode {
    bool autocasts;
    bool repeats;
  };

  Scope(Translation& translation, const formats::RecordedGraph& graph, Mode mode);

  Translation& translation() const { return translation_; }
  const formats::RecordedGraph& graph() const { return graph_; }
  Mode mode() const { return mode_; }
  bool is_live(const std::string& name) const { return live_.contains(name); }

  /// Holds the item against what the program records for the name, and gives the name that meaning.
  void bind(const std::string& name, const Item& item);
  /// Changes what a name means, as `unsqueeze_` does.
  void rebind(const std::string& name, const Item& item) { items_[name] = item; }

  /// Lets the import go on past an obstacle, with a value of the recorded type where there can be one.
  void stand_in_for(const formats::Argument& result);

  Item item(const formats::Argument& argument);

  /// Imports the calls that matter, and notes the obstacles among them.
  void import_calls();

 private:
  void note_unread_operands(const formats::Call& call);
  /// The outputs of a subgraph on these inputs.
  List enter(const formats::RecordedGraph& body, const List& inputs, Mode mode);
  Item inline_region(const formats::Call& call);
  void bind_results(const std::vector<formats::Argument>& results, const Item& item);
  Value as_recorded(Value reference, const formats::RecordedTensor& recorded);
  Item named_item(const std::string& name);

  Translation& translation_;
  const formats::RecordedGraph& graph_;
  Mode mode_;
  Liveness live_;
  std::unordered_set<std::string> blocked_;
  std::unordered_map<std::string, Item> items_;
};

}  // namespace lowbeam::aten
