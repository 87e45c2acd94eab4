#include "model/targets.h"

#include <algorithm>
#include <array>

#include "backends/cpu/target.h"
#include "base/error.h"
#include "base/file_names.h"
#include "base/text.h"
#include "model/gpu.h"
#include "model/writing.h"
#include "writers/common/decompositions.h"
#include "writers/common/indexing.h"
#include "writers/common/ordering.h"

namespace lowbeam {
namespace {

passes::Target cpu_legal_set(const ir::Graph& /*graph*/, const CompileOptions& /*options*/) { return cpu::target(); }

/// The nodes that Core ATen has an operator for. The Python package turns them into an FX graph.
passes::Target fx_legal_set(const ir::Graph& /*graph*/, const CompileOptions& options) {
  const auto is_legal = [decompositions = writers::Decompositions(options.decompose)](ir::Value node) {
    const auto* norm = node.as<ir::Norm>();
    if (node.is<ir::Scatter>()) return writers::scatters_rows(node);
    if (node.is<ir::Scan>()) return node.as<ir::Scan>()->kind == ReduceKind::kSum;
    const bool has_operator = node.is<ir::Linear>() || node.is<ir::Gelu>() || node.is<ir::Softmax>() ||
                              node.is<ir::Convolution>() || (norm != nullptr && norm->centered);
    return !ir::is_composite(node.op()) || (has_operator && !decompositions.contains(node));
  };
  return {"FX", is_legal, {writers::scatter_as_rows, writers::scan_by_doubling}};
}

constexpr auto kTargetTable = std::to_array<Target>({
    {"cpu", kCpuEngine, "", cpu_legal_set},
    {"cuda", kCudaEngine, "", cuda_legal_set},
    {"lbe", kEngineFile, ".lbe", cpu_legal_set, write_engine},
    {"onnx", kStandardOnnxFile, ".onnx", onnx_legal_set, write_onnx},
    {"tensorrt", kStandardOnnxFile, ".onnx", onnx_legal_set, write_onnx},
    {"qonnx", kQonnxFile, ".onnx", onnx_legal_set, write_onnx},
    {"linalg", kLinalgFile, ".mlir", linalg_legal_set, write_linalg},
    {"stablehlo", kStableHloFile, ".mlir", stablehlo_legal_set, write_stablehlo},
    {"tosa", kTosaFile, ".mlir", tosa_legal_set, write_tosa},
    {"fx", kFxGraph, "", fx_legal_set},
});

/// "'a', 'b' or 'c'"
std::string names_of_targets(unsigned kinds) {
  std::vector<std::string_view> names;
  for (const Target& target : kTargetTable) {
    if ((target.kind & kinds) != 0) names.push_back(target.name);
  }
  const std::string others = join(std::span(names).first(names.size() - 1), in_quotes);
  return (others.empty() ? "" : others + " or ") + in_quotes(names.back());
}

void require_applicable(const CompileOptions& options, const Target& target) {
  for (const Option& option : option_table()) {
    if ((option.targets & target.kind) != 0 || !option.is_set(options)) continue;
    if (option.targets == kGenerator)
      fail("the option {} has no meaning here; it goes with a running generator", option.name);
    fail("the option {} has no meaning for the target {}; it goes with {}", option.name, in_quotes(target.name),
         names_of_targets(option.targets));
  }
  if (options.gpu().has_value() != (target.kind == kCudaEngine)) {
    fail("the target {} and the device {} contradict each other; give just one", in_quotes(target.name),
         in_quotes(options.device));
  }
}

}  // namespace

std::span<const Target> target_table() { return kTargetTable; }

const Target& target_named(std::string_view name) {
  const auto* target = std::ranges::find(kTargetTable, name, &Target::name);
  if (target == kTargetTable.end()) fail("target must be {}, not {}", names_of_targets(kAnyTarget), in_quotes(name));
  return *target;
}

const Target& choose_target(const CompileOptions& options, unsigned kinds) {
  const Target& target = target_named(!options.target.empty() ? options.target : options.gpu() ? "cuda" : "cpu");
  if ((target.kind & kinds) == 0) {
    fail("here the target must be {}, not {}", names_of_targets(kinds), in_quotes(target.name));
  }
  require_applicable(options, target);
  return target;
}

const Target& choose_target_for_file(const CompileOptions& options, std::string_view path) {
  const auto writes_it = [&](const Target& target) {
    return target.write != nullptr && has_extension(path, target.extension);
  };
  const auto* usual = std::ranges::find_if(kTargetTable, writes_it);
  if (usual == kTargetTable.end()) fail("the name {} must end in .onnx, .mlir or .lbe", in_quotes(path));
  const Target& target = options.target.empty() ? *usual : target_named(options.target);
  if (!writes_it(target)) {
    unsigned kinds = 0;
    for (const Target& other : kTargetTable) kinds |= writes_it(other) ? other.kind : 0;
    fail("for a {} file the target must be {}, not {}", usual->extension, names_of_targets(kinds),
         in_quotes(target.name));
  }
  require_applicable(options, target);
  return target;
}

}  // namespace lowbeam
