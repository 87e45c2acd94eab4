#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/exported_program.h"
#include "ir/obstacles.h"

namespace lowbeam::aten {

/// Gives meaning to the sizes that a program records. Its symbols get readable names and their ranges, and where a
/// guard or an assertion equates sizes, one symbol is replaced, so that the equality holds by construction.
class Sizes {
 public:
  Sizes(const formats::ExportedProgram& program, ir::Obstacles& obstacles);

  /// Throws if it goes through a float, or depends on data that the import has not met.
  sym::Expr size(const formats::RecordedSize& recorded);

  /// The recorded size, if it can be read, and else the one that a rule has computed. A symbol that is new takes the
  /// meaning of the computed size, which is how those that depend on data get theirs.
  sym::Expr reconcile(const formats::RecordedSize& recorded, sym::Expr computed);

  /// Calls `import`, and forgets the meanings that it gave.
  void in_scope(const std::function<void()>& import);

  /// Of an input that is an int.
  sym::Range range_of_integer(const std::string& input) const;
  /// The recorded type of a tensor, by its name in the graph.
  ir::Type type(const formats::RecordedGraph& graph, const std::string& tensor);

  /// What the guards ask beyond that, and the ranges of the symbols that were replaced.
  const std::vector<ir::Requirement>& requirements() const { return requirements_; }

  /// What the guards on such inputs ask. They must have their meanings by now.
  std::vector<ir::Requirement> requirements_on_integers(ir::Obstacles& obstacles);

 private:
  void declare_symbols(const std::string& input);
  void declare_symbol(const std::string& symbol, std::string readable_name);
  /// Gives the guards that have to wait for an input that is an int.
  std::vector<std::string> read_guards(const std::vector<std::string>& guards, ir::Obstacles& obstacles,
                                       const std::function<void(sym::Expr)>& take);
  void use_assertions();
  void use(sym::Expr condition);
  void replace(const sym::Atom& symbol, sym::Expr replacement);

  const formats::ExportedProgram& program_;
  std::map<std::string, sym::Expr> symbols_;
  /// Readable names, in the order of the input axes that they first appear in.
  std::vector<std::string> names_;
  std::unordered_map<std::string, sym::Expr> parsed_;
  std::vector<ir::Requirement> requirements_;
  std::vector<std::string> guards_on_integers_;
};

}  // namespace lowbeam::aten
