// Builds `@main` in MLIR's generic syntax. A dialect's own syntax changes between releases, and this one does not.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "writers/common/program.h"

namespace lowbeam::mlir {

struct Ssa {
  std::string name;
  ir::Type type;
  /// How the dialect spells the type.
  std::string spelling;

  DType dtype() const { return type.dtype; }
  const ir::Shape& shape() const { return type.shape; }
};

using Ssas = std::vector<Ssa>;

class GenericFunction {
 public:
  /// Maps a region's arguments to what it yields.
  using Body = std::function<Ssas(const Ssas&)>;

  struct Dialect {
    std::string_view name;
    std::string_view terminator;
    std::string (*spell)(const ir::Type&);
  };

  explicit GenericFunction(Dialect dialect) : dialect_(dialect) {}

  std::string spell(const ir::Type& type) const { return dialect_.spell(type); }
  Ssa argument(const std::string& name, const ir::Type& type);

  /// Appends an operation of the dialect, unless the same one is visible already. `spelling` overrides the result's.
  Ssa op(std::string_view name, const Ssas& operands, const ir::Type& result, const std::string& attributes = "",
         const std::string& spelling = "");
  /// Appends an operation with any number of results, and with regions.
  Ssas compound(std::string_view name, const Ssas& operands, const std::vector<ir::Type>& results,
                const std::string& attributes, const std::vector<std::string>& regions = {});
  /// Returns the text of a region, for `compound`.
  std::string region(const std::vector<ir::Type>& arguments, const Body& body);

  std::string finish(const Ssas& results) const;

  /// The source location of the operations that are appended next.
  ir::Origin origin;

 private:
  Ssa new_value(const ir::Type& type) { return {"%" + std::to_string(count_++), type, spell(type)}; }
  std::string text_of(std::string_view name, const Ssas& operands, const std::string& result_types,
                      const std::string& attributes, const std::vector<std::string>& regions) const;
  void append(const std::string& statement);

  Dialect dialect_;
  writers::UniqueNames argument_names_;
  Ssas arguments_;
  std::string text_;
  std::string indent_ = "    ";
  std::unordered_map<std::string, Ssa> visible_;
  int count_ = 0;
};

std::vector<ir::Type> types_of(const Ssas& values);

}  // namespace lowbeam::mlir
