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

  sym::Expr size(const formats::RecordedSize& recorded);
  /// The recorded type of a tensor, by its name in the graph.
  ir::Type type(const std::string& tensor);

  /// What the guards ask beyond that, and the ranges of the symbols that were replaced.
  const std::vector<ir::Requirement>& requirements() const { return requirements_; }

 private:
  void declare_symbols(const std::string& input);
  void declare_symbol(const std::string& symbol, std::string readable_name);
  void read_guards(ir::Obstacles& obstacles);
  void use_assertions();
  void use(sym::Expr condition);
  void replace(const sym::Atom& symbol, sym::Expr replacement);

  const formats::ExportedProgram& program_;
  std::map<std::string, sym::Expr> symbols_;
  /// Readable names, in the order of the input axes that they first appear in.
  std::vector<std::string> names_;
  std::unordered_map<std::string, sym::Expr> parsed_;
  std::vector<ir::Requirement> requirements_;
};

}  // namespace lowbeam::aten
