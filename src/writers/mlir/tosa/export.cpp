#include "writers/mlir/tosa/export.h"

#include <algorithm>

#include "writers/common/faults.h"
#include "writers/mlir/tosa/arithmetic.h"
#include "writers/mlir/tosa/emitter.h"

namespace lowbeam::mlir::tosa {

std::vector<std::string> write_module(const ir::Graph& imported, const ir::Weights& weights,
                                      const passes::Target& legal_set, OutputFiles& outputs, const std::string& path) {
  writers::Program program(imported, weights, legal_set);
  // Arithmetic is spelled out after constant folding, so that what depends on weights alone stays exact.
  program.replace_graph(spell_out_arithmetic(program.graph()));
  program.replace_graph(
      spell_out_arithmetic(writers::poison_on_faults(program.graph(), [&](ir::Value node, const ir::Arrays& in) {
        return overflows_int32(node, in, program.bounds());
      })));
  require_int32_constants(program);

  Module module(program.graph(), Module::Storage::kInline);
  module.write(emit_function(program, module), outputs, path);
  if (std::ranges::count(program.graph().nodes, DType::kF64, &ir::Value::dtype) == 0) return {};
  return {"TOSA has no float64, so the model's float64 arithmetic is done in float32"};
}

}  // namespace lowbeam::mlir::tosa
