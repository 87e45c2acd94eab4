// Times the engine's matmuls against the machine's roofline, comparing the best run of each.
#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "backends/cpu/threads/processors.h"
#include "engine/engine.h"
#include "ir/builder.h"
#include "machine_limits.h"

namespace lowbeam::benchmarks {
namespace {

struct Layer {
  const char* name;
  int64_t depth;
  int64_t columns;
};

constexpr std::array<Layer, 6> kLayers = {{{"BERT attention", 768, 768},
                                           {"BERT up", 768, 3072},
                                           {"BERT down", 3072, 768},
                                           {"Whisper up", 384, 1536},
                                           {"SmolLM2 up", 576, 1536},
                                           {"FLUX attention", 3072, 3072}}};
constexpr std::array<int64_t, 7> kRows = {1, 4, 16, 64, 128, 1024, 4096};
constexpr int kRounds = 9;

/// Random values, since zeros take less power and so may run at a higher clock.
Tensor noise(const Extents& shape) {
  Tensor tensor = Tensor::uninitialized(DType::kF32, shape);
  std::minstd_rand random(tensor.count());
  std::generate_n(tensor.data<float>(), tensor.count(),
                  [&] { return std::uniform_real_distribution(-1.0F, 1.0F)(random); });
  return tensor;
}

/// Each copy has its own weights. The matmuls' results are summed so that they lie in the arena, as they do in a model.
Model copies_of(const Layer& layer, int64_t rows, int64_t copies) {
  const Tensor weight = noise({layer.depth, layer.columns});
  ir::Builder b;
  ir::Weights weights;
  std::vector<ir::Value> sums;
  for (int64_t copy = 0; copy < copies; ++copy) {
    const std::string name = std::to_string(copy);
    weights[name] = weight;
    const ir::Value x = b.input("x" + name, {DType::kF32, {rows, layer.depth}});
    sums.push_back(
        b.reduce(ReduceKind::kSum, b.matmul(x, b.weight(name, {DType::kF32, {layer.depth, layer.columns}})), {1}));
  }
  return {std::move(b).finish(sums), weights, "", {}};
}

/// The fraction of the roofline that is reached, whether arithmetic or bandwidth is the limit.
double share_of_limit(const Layer& layer, int64_t rows, Limits& limits) {
  // Enough weights that they come from memory, unless that takes too long.
  const int64_t size = layer.depth * layer.columns;
  const int64_t copies = std::max<int64_t>(std::min<int64_t>(200'000'000 / size, 5'000'000'000 / (size * rows)), 1);
  Engine engine(copies_of(layer, rows, copies));
  const std::vector inputs(copies, noise({rows, layer.depth}));
  const auto elements = static_cast<double>(copies * size);

  double best = 1e9;
  double arithmetic = 1e9;
  double reading = 1e9;
  for (int round = 0; round < kRounds; ++round) {
    double seconds = 0;
    for (const KernelTiming& kernel : engine.profile(inputs)) seconds += kernel.flops > 0 ? kernel.seconds : 0;
    best = std::min(best, seconds);
    arithmetic = std::min(arithmetic, 2 * elements * static_cast<double>(rows) / limits.flops_per_second());
    reading = std::min(reading, 4 * elements / limits.bytes_per_second());
  }
  return std::max(arithmetic, reading) / best;
}

void print_table() {
  Limits limits(cpu::usable_processors());
  fmt::print("| Weight |");
  for (const int64_t rows : kRows) fmt::print(" {} |", rows);
  fmt::print("\n|---|");
  for (size_t i = 0; i < kRows.size(); ++i) fmt::print("--:|");
  for (const Layer& layer : kLayers) {
    fmt::print("\n| {}, {} x {} |", layer.name, layer.depth, layer.columns);
    for (const int64_t rows : kRows) fmt::print(" {:.0f}% |", 100 * share_of_limit(layer, rows, limits));
  }
  fmt::print("\n\nThe limits are now {:.0f} GFLOP/s and {:.1f} GB/s.\n", limits.flops_per_second() / 1e9,
             limits.bytes_per_second() / 1e9);
}

}  // namespace
}  // namespace lowbeam::benchmarks

int main() { lowbeam::benchmarks::print_table(); }
