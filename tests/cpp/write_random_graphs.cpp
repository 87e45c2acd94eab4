// Writes random graphs as engine files, with inputs and the reference evaluator's outputs, for the Python tests to take
// to the other targets' consumers:
//
//   lowbeam_random_graphs FOLDER COUNT
#include <fmt/core.h>

#include <cstdio>

#include "aten/calling_convention.h"
#include "formats/tensor_file.h"
#include "ir/signature.h"
#include "model/model.h"
#include "reference/evaluate.h"
#include "support/random_graph.h"

namespace lowbeam::testing {
namespace {

void write_case(const std::string& stem, int seed) {
  Random random(seed);
  const Graph graph = seed % 4 == 3 ? random_graph(random, kF16, 5) : random_graph(random, kF32, 10);
  const Model model{graph, random_weights(random, graph), aten::plain_calling_convention(graph), {}};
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
