#include "writers/mlir/linalg/export.h"

#include "ir/indexing.h"
#include "writers/common/indexing.h"
#include "writers/common/ordering.h"
#include "writers/common/sums.h"
#include "writers/mlir/linalg/convolution.h"
#include "writers/mlir/linalg/emitter.h"

namespace lowbeam::mlir::linalg {
namespace {

using ir::Value;

bool has_one_position(Value scatter) { return sym::product(scatter.input(2).shape()) == 1; }

/// Linalg's reductions and matmuls accumulate in the dtype of their result, and read integers as signed.
bool is_legal(Value node) {
  if (node.is<ir::Reduce>()) return !is_half(node.dtype());
  if (node.is<ir::MatMul>()) {
    return !is_half(node.dtype()) && (is_float(node.dtype()) || node.input().dtype() == DType::kI64);
  }
  if (node.is<ir::Convolution>()) {
    return has_named_convolution(node) && !is_half(node.dtype()) && node.inputs().size() == 2;
  }
  if (node.is<ir::Scatter>()) return has_one_position(node) && !node.as<ir::Scatter>()->combines;
  if (node.is<ir::ArgSort>()) return writers::needs_full_sort(node);
  return node.is<ir::SearchSorted>() || (!ir::is_composite(node.op()) && !node.is<ir::Scan>());
}

Value accumulate_wide(passes::Rewriter& b, Value node) {
  const bool has_form =
      node.is<ir::Reduce>() || node.is<ir::MatMul>() || (node.is<ir::Convolution>() && has_named_convolution(node));
  return has_form ? writers::accumulate_wide(b, node) : Value();
}

Value combine_then_insert(passes::Rewriter& b, Value node) {
  if (!node.is<ir::Scatter>() || !has_one_position(node)) return {};
  const ir::Scatter& op = *node.as<ir::Scatter>();
  const ir::Arrays in = arrays_of(b, node.inputs());
  const ir::Arrays indices(in.begin() + 2, in.end());
  const ir::Array combined = ir::Array::binary(step_of(op.kind), gather(in[0], indices, op.wraps), in[1]);
  return scatter(in[0], indices, combined, std::nullopt, op.wraps);
}

}  // namespace

passes::Target target() {
  return {"Linalg",
          is_legal,
          {accumulate_wide, combine_then_insert, writers::scatter_as_rows, writers::scatter_by_gathering,
           writers::scan_by_doubling, writers::sort_in_parallel},
          {writers::long_dot_as_sum}};
}

void write_module(const ir::Graph& imported, const ir::Weights& weights, const passes::Target& legal_set,
                  OutputFiles& outputs, const std::string& path, const std::string& parameters) {
  const writers::Program program(imported, weights, legal_set);
  Module module(program.graph(), parameters.empty() ? Module::Storage::kResources : Module::Storage::kParameters);
  module.write(emit_function(program, module), outputs, path, parameters);
}

}  // namespace lowbeam::mlir::linalg
