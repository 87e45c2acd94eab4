#include "model/quantized_weights.h"

#include <algorithm>

#include "backends/cpu/threads/processors.h"
#include "backends/cpu/threads/thread_pool.h"
#include "backends/cpu/weights/preparation.h"
#include "backends/cpu/weights/rounding.h"
#include "base/error.h"
#include "base/nibbles.h"
#include "base/text.h"
#include "ir/quantization.h"
#include "ir/text.h"
#include "passes/quantize/nan_masks.h"

namespace lowbeam {
namespace {

const std::string& name_of_input(ir::Value input) { return input.as<ir::Input>()->name; }

/// The float weight itself, as against its scale and zero point.
ir::Value float_weight_of(const passes::Recipe& recipe) {
  return std::ranges::max(recipe.graph.inputs, {},
                          [](ir::Value input) { return sym::product(input.shape()).constant_term(); });
}

void require_finite(const Tensor& made, const std::string& source) {
  if (!passes::is_finite(made)) {
    fail("the weight {} holds an infinity or a NaN, and so cannot be quantized", in_quotes(source));
  }
}

/// The moments of the inputs once they are multiplied by `spread`, as they are for a standardized weight.
void rescale(const Tensor& moments, const Tensor& spread) {
  const std::span factors(spread.data<float>(), spread.count());
  auto* element = moments.data<float>();
  for (const float row : factors) {
    for (const float column : factors) *element++ *= row * column;
  }
}

void run_recipe(const passes::Recipe& recipe, FunctionRef<Tensor(const std::string&)> find,
                const std::optional<Tensor>& moments, int threads, ir::Weights& made) {
  std::vector<Tensor> inputs;
  inputs.reserve(recipe.graph.inputs.size());
  for (const ir::Value input : recipe.graph.inputs) inputs.push_back(find(name_of_input(input)));
  std::vector<Tensor> outputs = cpu::compute(recipe.graph, inputs, threads);
  for (const Tensor& input : inputs) input.bytes().give_back_pages();
  for (const Tensor& output : outputs) require_finite(output, name_of_input(float_weight_of(recipe)));
  if (recipe.searched_bits != 0) {
    if (moments && outputs.size() > 1) rescale(*moments, outputs[1]);
    cpu::ThreadPool thread_pool(threads);
    cpu::PoolHandle pool(thread_pool);
    const cpu::RoundedWeight rounded = cpu::round_in_groups(outputs[0], recipe.searched_bits, moments, pool);
    outputs[0] = rounded.integers;
    outputs.insert(outputs.begin() + 1, {rounded.scale, rounded.zero});
  }
  for (size_t i = 0; i < outputs.size(); ++i) made[recipe.names[i]] = outputs[i];
}

/// The graph's NaN masks were derived for the weights that it was compiled with, so new weights must have no NaN.
void refuse_nans(const ir::Graph& graph, const ir::Weights& fresh) {
  if (std::ranges::none_of(graph.nodes, &ir::Value::is<ir::Quantize>)) return;
  for (const auto& [name, tensor] : fresh) {
    if (passes::has_nan(tensor))
      fail("the weight {} holds a NaN, which the model's quantizers would lose", in_quotes(name));
  }
}

/// A program may claim a range that its integers do not keep to.
void check_nibbles(const ir::Graph& graph, const ir::Weights& weights) {
  for (const std::string& name : ir::nibble_weights(graph)) {
    if (const auto found = weights.find(name); found != weights.end() && !fits_nibbles(found->second)) {
      fail(
          "the model dequantizes the weight {} as 4-bit integers, but it holds larger ones; correct quant_min and "
          "quant_max",
          in_quotes(name));
    }
  }
}

}  // namespace

QuantizedWeights::QuantizedWeights(const formats::QuantizationRecord& record, const ir::Weights& stored)
    : frozen_(record.frozen), sealed_(record.sealed) {
  const auto is_stored = [&](const std::string& name, const ir::Type& type) {
    return stored.contains(name) && stored.at(name).type_str() == type.str();
  };
  for (const auto& [text, names, searched_bits] : record.recipes) {
    const passes::Recipe& recipe = recipes_.emplace_back(passes::Recipe{ir::parse(text), names, searched_bits});
    const auto is_at_odds = [&](ir::Value input) {
      return !ir::is_static(input.shape()) ||
             (stored.contains(name_of_input(input)) && !is_stored(name_of_input(input), input.type()));
    };
    if (recipe.graph.inputs.empty() || std::ranges::any_of(recipe.graph.inputs, is_at_odds) ||
        !std::ranges::equal(names, recipe.types(), is_stored)) {
      fail("the engine file is damaged: its record of quantization does not fit its weights");
    }
  }
}

formats::QuantizationRecord QuantizedWeights::record(const ir::Graph& graph) const {
  formats::QuantizationRecord record{{}, frozen_, {}, sealed_};
  for (const std::string& name : ir::nibble_weights(graph)) record.narrow[name] = 4;
  for (const passes::Recipe& recipe : recipes_) {
    record.recipes.push_back({ir::print(recipe.graph), recipe.names, recipe.searched_bits});
    if (recipe.searched_bits != 0)
      record.narrow[recipe.names[0]] = record.narrow[recipe.names[2]] = recipe.searched_bits;
  }
  return record;
}

void QuantizedWeights::use_threads(int threads) { threads_ = std::min(threads, cpu::usable_processors()); }

void QuantizedWeights::add(passes::Recipe recipe, const std::optional<Tensor>& moments, ir::Weights& weights) {
  run_recipe(
      recipe, [&](const std::string& name) { return weights.at(name); }, moments, threads_, weights);
  recipes_.push_back(std::move(recipe));
}

void QuantizedWeights::quantize(ir::Graph& graph, ir::Weights& weights, const std::set<std::string>& frozen) {
  frozen_.insert(frozen.begin(), frozen.end());
  if (std::ranges::any_of(graph.nodes, &ir::Value::is<ir::Quantize>)) {
    passes::SplitQuantizers split = passes::split_quantizers(graph, weights);
    graph = std::move(split.graph);
    for (passes::Recipe& recipe : split.recipes) add(std::move(recipe), std::nullopt, weights);
  }
  check_nibbles(graph, weights);

  std::set<std::string> needed = frozen_;
  for (const ir::Value node : graph.nodes) needed.insert(ir::weight_name(node));
  for (const passes::Recipe& recipe : recipes_) {
    needed.insert(recipe.names.begin(), recipe.names.end());
    for (const ir::Value input : recipe.graph.inputs) {
      if (input != float_weight_of(recipe)) needed.insert(name_of_input(input));
    }
  }
  std::erase_if(weights, [&](const auto& weight) { return !needed.contains(weight.first); });
}

std::vector<std::string> QuantizedWeights::source_names() const {
  std::vector<std::string> names(sealed_.begin(), sealed_.end());
  for (const passes::Recipe& recipe : recipes_) {
    for (const ir::Value input : recipe.graph.inputs) names.push_back(name_of_input(input));
  }
  return names;
}

ir::Weights QuantizedWeights::match(std::span<const NamedTensor> given, const ir::Graph& graph,
                                    const WeightNames& names, UnexpectedKeys unexpected,
                                    FunctionRef<std::optional<Tensor>(const std::string&)> stored) const {
  ir::Weights fresh = match_weights(given, weight_types_in(graph), names, unexpected);
  for (const std::string& name : sealed_) {
    if (!fresh.contains(name)) continue;
    fail(
        "the weight {} cannot be replaced, since the model was calibrated for it, or got it from a quantized "
        "checkpoint; compile the float model again, with weights=",
        in_quotes(name));
  }
  refuse_nans(graph, fresh);
  for (const std::string& name : frozen_) {
    const std::optional<Tensor> own = fresh.contains(name) ? stored(name) : std::nullopt;
    if (!own) continue;
    fresh.at(name) = as_given(name, fresh.at(name), ir::type_of(*own));
    if (!are_equal(*own, fresh.at(name))) {
      mismatch(
          "the weight {} is a limit or a zero point of a quantizer, and the model was compiled for its old value; "
          "compile it again",
          in_quotes(name));
    }
  }
  for (const passes::Recipe& recipe : recipes_) {
    std::string cause;
    for (const ir::Value input : recipe.graph.inputs) {
      const auto found = fresh.find(name_of_input(input));
      if (found == fresh.end()) continue;
      found->second = as_given(found->first, found->second, input.type());
      const std::optional<Tensor> own = stored(found->first);
      if (!own || !are_equal(*own, found->second)) cause = found->first;
    }
    const auto find = [&](const std::string& name) {
      const std::optional<Tensor> tensor = fresh.contains(name) ? fresh.at(name) : stored(name);
      if (!tensor) {
        mismatch("{} is quantized with {}, and its float values were not kept; give them too", in_quotes(name),
                 in_quotes(cause));
      }
      return *tensor;
    };
    if (!cause.empty()) run_recipe(recipe, find, std::nullopt, threads_, fresh);
  }
  check_nibbles(graph, fresh);
  return fresh;
}

}  // namespace lowbeam
