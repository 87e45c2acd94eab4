#include "model/post_training.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "ir/quantization.h"
#include "model/calibration.h"
#include "passes/quantize/roles.h"
#include "passes/quantize/static_convolutions.h"
#include "passes/simplify/simplify.h"

namespace lowbeam {
namespace {

/// Chooses the weights that get a fifth bit, which removes three quarters of a layer's squared error. It costs least
/// in small layers. An output projection comes first, because no later layer averages its errors out. Exempt weights
/// take part too, so that keeping one module in float32 changes no other.
std::set<std::string> sensitive_weights(const passes::Quantization& quantization,
                                        const std::map<std::string, double>& noise) {
  constexpr double kShare = 0.6;
  struct Candidate {
    std::string name;
    double size;
    /// Among layers of one size, those that narrow are the more sensitive.
    std::tuple<bool, double, int64_t> worth;
  };
  std::vector<Candidate> candidates;
  double budget = 0;
  for (const passes::Role& role : passes::find_roles(quantization.graph)) {
    const std::string name = ir::weight_name(role.weight);
    const bool is_expert =
        std::ranges::any_of(role.matmuls, &ir::Value::is<ir::GroupedMatMul>);  // it gets float inputs
    if (!role.takes_groups(ir::kNibbleBlock) || is_expert) continue;
    const auto size = static_cast<double>(sym::product(role.weight.shape()).constant_term());
    const double error = noise.contains(name) && std::isfinite(noise.at(name)) ? noise.at(name) : 1;
    candidates.push_back(
        {name, size, {role.is_output_projection(), error / size, role.weight.size(role.depth[0]).constant_term()}});
    budget += kShare * size;
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::worth);
  std::set<std::string> chosen;
  for (const Candidate& candidate : candidates) {
    if (candidate.size > budget) continue;
    budget -= candidate.size;
    chosen.insert(candidate.name);
  }
  return chosen;
}

/// The first layers of an image model have channels of very different sizes, and lose far more than all the others do.
/// Those that hold next to none of its filters stay float.
void exempt_first_convolutions(passes::Quantization& quantization, const ir::Weights& weights) {
  constexpr int64_t kOneIn = 100;
  std::vector<passes::QuantizedLayer> layers = passes::quantized_layers(quantization);
  std::erase_if(layers,
                [](const passes::QuantizedLayer& layer) { return !layer.readers.front().is<ir::Convolution>(); });
  int64_t budget = 0;
  for (const passes::QuantizedLayer& layer : layers) budget += weights.at(layer.weight).count();
  for (const passes::QuantizedLayer& layer : layers) {
    budget -= kOneIn * weights.at(layer.weight).count();
    if (budget >= 0) quantization.exempt.insert(layer.weight);
  }
}

}  // namespace

void exempt_modules(passes::Quantization& quantization, const std::vector<std::string>& patterns) {
  quantization.kept_modules = patterns;
  const auto is_kept = [&](ir::Value reader) { return quantization.keeps(reader); };
  for (const passes::QuantizedLayer& layer : passes::quantized_layers(quantization)) {
    if (std::ranges::any_of(layer.readers, is_kept)) quantization.exempt.insert(layer.weight);
  }
}

passes::Quantization quantize_model(Model& model, const CompileOptions& options, const Target& target) {
  passes::Quantization quantization{.graph = passes::simplify(passes::expand_high_level(model.graph)),
                                    .scheme = passes::Scheme::named(options.quantize),
                                    .is_for_onnx = (target.kind & (kOnnxFile | kTosaFile)) != 0};
  std::optional<Calibration> calibration;
  if (options.calibrates()) {
    const bool is_static = quantization.scheme.rounds_activations;
    quantization.avoids_floats = is_static && target.kind == kTosaFile;
    if (quantization.avoids_floats) quantization.graph = passes::matmuls_as_convolutions(quantization.graph);
    if (is_static) quantization.graph = passes::fold_into_convolutions(quantization.graph);
    calibration.emplace(model, quantization.graph, options);
    if (is_static) quantization.statistics = calibration->statistics_of(passes::static_activations(quantization));
  }
  exempt_modules(quantization, options.keep_float32);
  if (!quantization.avoids_floats) exempt_first_convolutions(quantization, model.weights);
  if (options.quantize == "int4" && !quantization.is_for_onnx) {  // ONNX has no 5-bit integers
    quantization.sensitive =
        sensitive_weights(quantization, calibration ? calibration->relative_noise() : std::map<std::string, double>());
  }

  passes::QuantizedGraph quantized = passes::quantize(quantization, model.weights);
  model.quantized_weights.use_threads(options.thread_count());
  if (!quantization.statistics.empty()) {  // any weight may change the activations' ranges
    for (const auto& [name, tensor] : model.weights) model.quantized_weights.seal({name});
  }
  for (size_t done = 0; done < quantized.recipes.size(); ++done) {
    const passes::Recipe& recipe = quantized.recipes[done];
    const std::string& source = recipe.graph.inputs[0].as<ir::Input>()->name;
    const std::optional<Tensor> moments = calibration ? calibration->moments_for(source) : std::nullopt;
    if (moments) model.quantized_weights.seal({source});
    options.report(fmt::format("rounding weight {} of {}", done + 1, quantized.recipes.size()));
    model.quantized_weights.add(recipe, moments, model.weights);
  }
  model.weights.merge(quantized.measured);
  model.replace_graph(std::move(quantized.graph));
  return quantization;
}

Model partly_quantized(const Model& floats, const Model& quantized, const passes::Quantization& quantization) {
  Model model = floats;
  passes::QuantizedGraph part = passes::quantize(quantization, floats.weights);
  model.graph = passes::split_quantizers(part.graph, floats.weights).graph;
  // The measured weights are numbered anew, so they go first.
  ir::Weights& known = part.measured;
  known.insert(floats.weights.begin(), floats.weights.end());
  known.insert(quantized.weights.begin(), quantized.weights.end());
  model.weights.clear();
  for (const ir::Value node : model.graph.nodes) {
    const std::string name = ir::weight_name(node);
    if (!name.empty()) model.weights[name] = known.at(name);
  }
  return model;
}

}  // namespace lowbeam
