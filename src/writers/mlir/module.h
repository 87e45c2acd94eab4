// An MLIR file: one function, and its weights. The weights are streamed, so that the model is not in memory twice.
#pragma once

#include <string>
#include <vector>

#include "base/output_file.h"
#include "writers/common/program.h"

namespace lowbeam::mlir {

class Module {
 public:
  enum class Storage : uint8_t {
    /// As hexadecimal literals, which every consumer reads.
    kInline,
    /// As resources at the end of the file, which leaves the function readable.
    kResources,
    /// In a safetensors file, as IREE parameters in the scope "model".
    kParameters,
  };

  Module(const ir::Graph& graph, Storage storage);

  Storage storage() const { return storage_; }

  /// Stores a weight. Returns the attribute that holds its elements or, for a parameter, the symbol of its global.
  std::string add_weight(const std::string& name, const Tensor& data);

  /// `function` is the text of `@main`.
  void write(std::string_view function, OutputFiles& outputs, const std::string& path,
             const std::string& parameters = "") const;

 private:
  void write_resources(OutputFile& file) const;

  Storage storage_;
  std::string header_;
  writers::UniqueNames names_;
  std::vector<NamedTensor> weights_;
};

/// The same bits as int8. Consumers differ in how they pack bools, and IREE cannot serialize float8.
Tensor as_stored(const Tensor& data);

}  // namespace lowbeam::mlir
