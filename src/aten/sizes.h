#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/exported_program.h"
#include "ir/obstacles.h"

namespace lowbeam::aten {

/// Translates the symbolic sizes that a program records into `sym::Expr`. Symbols get readable names and ranges. Where
/// a guard or an assertion equates two sizes, one symbol is eliminated, so that the equality holds by construction.
class Sizes {
 public:
  Sizes(const formats::ExportedProgram& program, ir::Obstacles& obstacles);

  /// Throws if the size is computed with floats, or uses a data-dependent symbol that is not bound yet.
  sym::Expr size(const formats::RecordedSize& recorded);

  /// Returns the recorded size if it can be translated, and otherwise `computed`, the size that a rule inferred. If the
  /// recorded size is a new symbol, it is bound to `computed`. That is how data-dependent symbols are bound.
  sym::Expr reconcile(const formats::RecordedSize& recorded, sym::Expr computed);

  /// Calls `import`, and then drops the symbols that it bound.
  void in_scope(const std::function<void()>& import);

  /// The range of an input that is a Python int.
  sym::Range range_of_integer(const std::string& input) const;
  /// The recorded type of a tensor, by its name in the graph.
  ir::Type type(const formats::RecordedGraph& graph, const std::string& tensor);

  /// The conditions of the guards, and the ranges of the eliminated symbols.
  const std::vector<ir::Requirement>& requirements() const { return requirements_; }

  /// The conditions of the guards that use int inputs. Those inputs must be bound already.
  std::vector<ir::Requirement> requirements_on_integers(ir::Obstacles& obstacles);

 private:
  void declare_symbols(const std::string& input);
  void declare_symbol(const std::string& symbol, std::string readable_name);
  /// Returns the guards that cannot be read until an int input is bound.
  std::vector<std::string> read_guards(const std::vector<std::string>& guards, ir::Obstacles& obstacles,
                                       const std::function<void(sym::Expr)>& take);
  void apply_asserted_equalities();
  void eliminate_symbol(sym::Expr condition);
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
