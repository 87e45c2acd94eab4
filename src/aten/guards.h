#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "formats/exported_program.h"
#include "ir/type.h"

namespace lowbeam::aten {

/// Reads guards, the conditions on input sizes that a program records in Python: `L['x'].size()[0] % 2 == 0`.
class GuardReader {
 public:
  /// `shape_of` gives the shape of a tensor by its name in the graph, or, as one size, the value of an int.
  GuardReader(const formats::ExportedProgram& program, std::function<ir::Shape(const std::string&)> shape_of);

  sym::Expr read(const std::string& guard) const;

 private:
  std::function<ir::Shape(const std::string&)> shape_of_;
  /// From the keys that lead to an input, joined by "_", to its name in the graph.
  std::map<std::string, std::string> inputs_by_path_;
};

}  // namespace lowbeam::aten
