// Writes random graphs as engine files, with inputs and the reference evaluator's outputs, for the Python tests to take
// to the other targets' consumers:
//
//   lowbeam_random_graphs FOLDER COUNT
#include <fmt/core.h>

#include <cstdio>

#include "base/text.h"
#include "formats/tensor_file.h"
#include "ir/signature.h"
#include "model/model.h"
#include "reference/evaluate.h"
#include "support/random_graph.h"

namespace lowbeam::testing {
namespace {

/// Positional tensors in, and a tuple of tensors out.
std::string flat_convention(const Graph& graph) {
  const auto each = [](const std::vector<Value>& values, const char* text) {
    return join(values, [&](Value /*value*/) { return text; });
  };
  const auto container = [](std::string_view type, const std::string& children) {
    return fmt::format(R"({{"type":"builtins.{}","context":"[]","children_spec":[{}]}})", type, children);
  };
  const char* spec = R"({"type":null,"context":null,"children_spec":[]})";
  const char* leaf = R"({"kind":"tensor","name":"","value":null})";
  const std::string arguments =
      container("tuple", container("tuple", each(graph.inputs, spec)) + "," + container("dict", ""));
  return fmt::format(
      R"({{"parameters":[],"signature":[],"input_spec":{},"output_spec":{},"inputs":[{}],"outputs":[{}]}})",
      json_string("[1," + arguments + "]"), json_string("[1," + container("tuple", each(graph.outputs, spec)) + "]"),
      each(graph.inputs, leaf), each(graph.outputs, leaf));
}

void write_case(const std::string& stem, int seed) {
  Random random(seed);
  const Graph graph = seed % 4 == 3 ? random_graph(random, kF16, 5) : random_graph(random, kF32, 10);
  const Model model{graph, random_weights(random, graph), flat_convention(graph), {}};
  model.save(stem + ".lbe");
  std::vector<NamedTensor> tensors;
  int call = 0;
  for (const Extents& sizes : {Extents{2, 7}, Extents{3, 4}}) {
    const std::vector<Tensor> inputs = random_inputs(random, graph, sizes);
    const std::vector<Tensor> outputs = reference::evaluate(graph, inputs, model.weights);
    for (size_t i = 0; i < inputs.size(); ++i) tensors.push_back({fmt::format("{}.input.{:03}", call, i), inputs[i]});
    for (size_t i = 0; i < outputs.size(); ++i) {
      tensors.push_back({fmt::format("{}.output.{:03}", call, i), outputs[i]});
    }
    ++call;
  }
  OutputFiles files({}, OutputFiles::Use::kScratch);
  formats::write_tensor_file(files.add(stem + ".safetensors"), tensors);
  files.commit();
}

}  // namespace
}  // namespace lowbeam::testing

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  for (int seed = 0; seed < std::stoi(argv[2]); ++seed) {
    lowbeam::testing::write_case(fmt::format("{}/{}", argv[1], seed), seed);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
