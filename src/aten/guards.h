#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "formats/exported_program.h"
#include "ir/type.h"

namespace lowbeam::aten {

/// Parses guards, the conditions on input sizes that a program records as Python: `L['x'].size()[0] % 2 == 0`.
class GuardReader {
 public:
  /// `shape_of` maps an input's name in the graph to its shape. For an int input, it returns the value as a single
  /// size.
  GuardReader(const formats::ExportedProgram& program, std::function<ir::Shape(const std::string&)> shape_of);

  sym::Expr read(const std::string& guard) const;

 private:
  std::function<ir::Shape(const std::string&)> shape_of_;
  /// Maps an input's pytree path, with its keys joined by "_", to its name in the graph.
  std::map<std::string, std::string> inputs_by_path_;
};

}  // namespace lowbeam::aten
