#include "writers/mlir/linalg/export.h"

#include <fmt/core.h>

#include <utility>

#include "formats/safetensors.h"
#include "ir/array.h"
#include "writers/common/lowerings.h"
#include "writers/common/sums.h"
#include "writers/mlir/linalg/convolution.h"
#include "writers/mlir/linalg/emitter.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::linalg {
namespace {

using ir::Value;

/// Linalg's reductions and matmuls accumulate in the dtype of their result, and read integers as signed.
bool is_legal(Value node) {
  if (node.is<ir::Reduce>()) return !is_half(node.dtype());
  if (node.is<ir::MatMul>()) {
    return !is_half(node.dtype()) && (is_float(node.dtype()) || node.input().dtype() == DType::kI64);
  }
  if (node.is<ir::Convolution>()) {
    return has_named_convolution(node) && !is_half(node.dtype()) && node.inputs().size() == 2;
  }
  return !ir::is_composite(node.op()) && !node.is<ir::Scatter>() && !node.is<ir::Scan>() && !node.is<ir::ArgSort>();
}

Value convolve_then_add_bias(passes::Rewriter& b, Value node) {
  if (!node.is<ir::Convolution>() || !has_named_convolution(node)) return {};
  ir::Array result(b, b.emit(node.op(), {b.widen(node.input(0)), b.widen(node.input(1))}));
  if (node.inputs().size() > 2) {
    result = result + ir::Array(b, node.input(2)).widened().with_trailing_axes(node.rank() - 2);
  }
  return result.cast(node.dtype());
}

Value accumulate_wide(passes::Rewriter& b, Value node) {
  if (node.is<ir::Reduce>()) return b.cast(b.emit(node.op(), {b.widen(node.input())}), node.dtype());
  if (!node.is<ir::MatMul>()) return {};
  const DType wide = compute_type(node.dtype());
  std::vector<Value> operands = node.inputs();
  for (Value& operand : operands) operand = is_float(wide) ? operand : b.cast(operand, wide);
  return b.cast(b.emit(ir::MatMul{wide}, operands), node.dtype());
}

/// A resource is a hexadecimal string that starts with its alignment.
void write_resources(OutputFile& file, const std::vector<NamedTensor>& weights) {
  if (weights.empty()) return;
  file.write("\n{-#\n  dialect_resources: {\n    builtin: {");
  std::string_view separator;
  for (const auto& [name, tensor, is_complex] : weights) {
    file.write(fmt::format("{}\n      {}: \"0x40000000", std::exchange(separator, ","), name));
    writers::stream_elements(tensor, [&](std::string_view piece) { file.write(hexadecimal(piece)); });
    file.write("\"");
  }
  file.write("\n    }\n  }\n#-}\n");
}

}  // namespace

passes::Target target() {
  return {"Linalg",
          is_legal,
          {accumulate_wide, convolve_then_add_bias, writers::scatter_as_rows, writers::scatter_by_comparing,
           writers::scan_by_doubling, writers::sort_by_counting},
          {writers::long_dot_as_sum}};
}

void write_module(const ir::Graph& imported, const ir::Weights& weights, const passes::Target& legal_set,
                  OutputFiles& outputs, const std::string& path, const std::string& parameters) {
  const writers::Program program(imported, weights, legal_set);
  const Module module = emit_module(program, !parameters.empty());
  OutputFile& file = outputs.add(path);
  file.write(module.text);
  if (parameters.empty()) {
    write_resources(file, module.weights);
  } else {
    std::vector<formats::PendingTensor> pending;
    pending.reserve(module.weights.size());
    for (const NamedTensor& weight : module.weights) pending.push_back(formats::PendingTensor::of(weight));
    formats::write_safetensors(outputs.add(parameters), std::move(pending));
  }
}

}  // namespace lowbeam::mlir::linalg
