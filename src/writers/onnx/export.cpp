#include "writers/onnx/export.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ir/quantization.h"
#include "ir/signature.h"
#include "writers/onnx/emitter.h"
#include "writers/onnx/qonnx.h"
#include "writers/onnx/quantization.h"

namespace lowbeam::onnx {
namespace {

constexpr int kOpsetOfFloat8 = 19;
constexpr int kOpsetOfBitcast = 26;

std::vector<std::string> with_given_names(std::vector<std::string> names, const std::vector<std::string>& given,
                                          std::string_view what) {
  if (given.size() > names.size()) {
    fail("there are {} {} names, but the model has {}", given.size(), what, counted(std::ssize(names), what));
  }
  std::ranges::copy(given, names.begin());
  return names;
}

std::vector<std::string> input_names(const ir::Graph& source) {
  std::vector<std::string> names;
  names.reserve(source.inputs.size());
  for (const ir::Value input : source.inputs) names.push_back(input.as<ir::Input>()->name);
  return names;
}

bool bitcasts_at_run_time(const ir::Graph& graph) {
  ir::PerValue<bool> varies(graph);
  for (const ir::Value node : graph.nodes) {
    varies[node] =
        node.is<ir::Input>() || std::ranges::any_of(node.inputs(), [&](ir::Value x) -> bool { return varies[x]; });
    if (node.is<ir::Bitcast>() && varies[node]) return true;
  }
  return false;
}

/// Throws if the opset is too old for a node that is left after constant folding.
void require_opset(const ir::Graph& graph, int opset) {
  for (const ir::Value node : graph.nodes) {
    if (node.is<ir::Bitcast>() && (is_float8(node.dtype()) || is_float8(node.input().dtype()))) {
      fail("{}: ONNX Runtime cannot view float8 as integers, or integers as float8; convert with .to()",
           node.origin().str());
    }
    const int needed = node.is<ir::Bitcast>() ? kOpsetOfBitcast : is_float8(node.dtype()) ? kOpsetOfFloat8 : opset;
    if (needed <= opset) continue;
    fail("{}: ONNX has {} from opset {} on, and the opset is {}; ask for a newer one", node.origin().str(),
         node.is<ir::Bitcast>() ? "views as another dtype" : "float8", needed, opset);
  }
}

}  // namespace

int default_opset(const ir::Graph& imported, Runtime runtime) {
  const auto has_blocks = [](ir::Value node) {
    return node.is<ir::Dequantize>() && ScaleLayout::of(node).value_or(ScaleLayout()).block_size != 0 &&
           ir::weight_beneath(node.input());
  };
  if (bitcasts_at_run_time(imported)) return kOpsetOfBitcast;
  if (runtime == Runtime::kQonnx) return Options::kOldestOpset;
  return std::ranges::any_of(imported.nodes, has_blocks) ? kOpsetOfBlocks : Options().opset;
}

std::vector<std::string> write_model(const ir::Graph& imported, const ir::Weights& weights,
                                     const passes::Target& legal_set, OutputFiles& files, const std::string& path,
                                     const Options& options) {
  const writers::Program program(imported, weights, legal_set);
  const ir::Graph& source = program.graph();
  require_opset(source, options.opset);
  const std::vector<std::string> inputs = with_given_names(input_names(source), options.input_names, "input");
  const std::vector<std::string> outputs = with_given_names(ir::output_names(source), options.output_names, "output");
  Graph graph(inputs, outputs, options.opset);
  emit_nodes(program, options.runtime, outputs, graph);
  if (options.runtime == Runtime::kQonnx) separate_repeated_operands(graph);
  std::vector<std::string> notes;
  if (options.runtime == Runtime::kTensorRt && std::ranges::count(source.nodes, DType::kF64, &ir::Value::dtype) != 0) {
    notes.emplace_back("TensorRT computes float64 in float32");
  }
  serialize(graph, files, path, options.external_data);
  return notes;
}

}  // namespace lowbeam::onnx
