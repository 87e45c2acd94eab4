#include "writers/mlir/stablehlo/export.h"

#include "ir/array.h"
#include "writers/common/elementwise.h"
#include "writers/common/faults.h"
#include "writers/common/indexing.h"
#include "writers/common/ordering.h"
#include "writers/common/sums.h"
#include "writers/mlir/stablehlo/emitter.h"

namespace lowbeam::mlir::stablehlo {
namespace {

using ir::Value;

bool is_legal(Value node) {
  if (node.is<ir::Reduce>() || node.is<ir::Pool>()) return !is_half(node.dtype());
  if (node.is<ir::MatMul>())
    return is_float(node.dtype()) ? !is_half(node.dtype()) : node.input().dtype() == node.dtype();
  if (node.is<ir::Convolution>()) return !is_half(node.dtype()) && node.inputs().size() == 2;
  if (const auto* gather = node.as<ir::Gather>()) return !gather->wraps;
  if (const auto* scatter = node.as<ir::Scatter>())
    return !scatter->wraps && !(scatter->combines && is_half(node.dtype()));
  if (node.is(BinaryKind::kPow)) return is_float(node.dtype());  // XLA reads only six bits of an integer exponent
  return !ir::is_composite(node.op()) && !node.is<ir::Scan>() && !node.is(UnaryKind::kErf) &&
         !node.is(UnaryKind::kTrunc);
}

}  // namespace

passes::Target target() {
  return {.name = "StableHLO",
          .is_legal = is_legal,
          .lowerings = {writers::without_wrapping, writers::accumulate_wide, writers::spell_out_elementwise,
                        writers::scan_by_doubling, writers::search_in_loop},
          .adjustments = {writers::saturate_float8, writers::round_bfloat16},
          .obstacle = [](Value node) { return writers::data_size_obstacle(node, "StableHLO"); }};
}

void write_module(const ir::Graph& imported, const ir::Weights& weights, const passes::Target& legal_set,
                  OutputFiles& outputs, const std::string& path) {
  writers::Program program(imported, weights, legal_set);
  program.replace_graph(writers::poison_on_faults(program.graph()));
  Module module(program.graph(), Module::Storage::kInline);
  module.write(emit_function(program, module), outputs, path);
}

}  // namespace lowbeam::mlir::stablehlo
