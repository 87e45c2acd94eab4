#include "model/given_weights.h"

#include <algorithm>
#include <iterator>

#include "base/element.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/checkpoint.h"

namespace lowbeam {
namespace {

/// A checkpoint of a model's body lacks the prefix that the body has in the model, such as "transformer.".
std::string missing_prefix(std::span<const NamedTensor> given, const WeightNames& names) {
  std::set<std::string> given_names;
  for (const NamedTensor& tensor : given) given_names.insert(tensor.name);
  std::set<std::string> prefixes;
  for (const auto& [name, unused] : names) {
    if (given_names.contains(name)) return "";
    const size_t end = name.find('.') + 1;
    if (given_names.contains(name.substr(end))) prefixes.insert(name.substr(0, end));
  }
  if (prefixes.size() == 1) return *prefixes.begin();
  if (given.empty()) return "";
  fail("the model has none of the given weights: they have names such as {}, and its own {}", in_quotes(given[0].name),
       names.empty() ? "are none" : "such as " + in_quotes(names.begin()->first));
}

/// The given tensors under the graph's names for them.
ir::Weights renamed(std::span<const NamedTensor> given, const WeightNames& names, UnexpectedKeys unexpected) {
  const std::string prefix = unexpected == UnexpectedKeys::kIgnore ? missing_prefix(given, names) : "";
  ir::Weights weights;
  std::map<std::string, std::string> given_as;
  for (const NamedTensor& weight : given) {
    const auto name = names.find(prefix + weight.name);
    if (name == names.end() && unexpected == UnexpectedKeys::kRefuse) {
      fail("the model has no weight named {}; strict=False ignores such names", in_quotes(weight.name));
    }
    if (name == names.end() || name->second.empty()) continue;
    const std::string& earlier = given_as.emplace(name->second, weight.name).first->second;
    if (earlier != weight.name && !are_equal(weights.at(name->second), weight.tensor)) {
      fail("the weights {} and {} are tied in the model, but are given different values", in_quotes(earlier),
           in_quotes(weight.name));
    }
    weights[name->second] = weight.tensor;
  }
  return weights;
}

/// Floats are converted, as `load_state_dict` does. Anything else stays as it is, to be refused.
Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype || !is_float(tensor.dtype()) || !is_float(dtype)) return tensor;
  const Tensor source = tensor.dense();
  Tensor result = Tensor::uninitialized(dtype, tensor.shape());
  with_element_type(source.dtype(), [&]<class From>(From) {
    with_element_type(dtype, [&]<class To>(To) {
      std::transform(source.data<From>(), source.data<From>() + source.count(), result.data<To>(),
                     cast_element<To, From>);
    });
  });
  source.bytes().give_back_pages();
  return result;
}

}  // namespace

GivenWeights GivenWeights::from(const CompileOptions& options) {
  GivenWeights given;
  for (const std::string& path : options.weights) given.add_checkpoint(path, options.partial_weights);
  return given;
}

void GivenWeights::add_checkpoint(const std::string& path, bool may_be_partial) {
  std::vector<NamedTensor> read = formats::read_checkpoint(path, files);
  if (!formats::quantized_modules(read).empty()) quantizer_config = formats::QuantizerConfig::beside(path, files);
  std::ranges::move(read, std::back_inserter(tensors));
  must_be_whole |= !may_be_partial;
}

void require_whole(const GivenWeights& given, const WeightNames& names, const std::set<std::string>& state_dict_names) {
  if (!given.must_be_whole) return;
  const std::string prefix = missing_prefix(given.tensors, names);
  std::set<std::string> accounted_for = {""};  // by their names in the graph, of which an unused weight has none
  std::vector<std::string> unexpected;
  for (const NamedTensor& weight : given.tensors) {
    const auto name = names.find(prefix + weight.name);
    if (name == names.end()) {
      unexpected.push_back(weight.name);
    } else {
      accounted_for.insert(name->second);
    }
  }
  std::vector<std::string> missing;
  for (const auto& [name, in_graph] : names) {
    if (state_dict_names.contains(name) && accounted_for.insert(in_graph).second) missing.push_back(name);
  }
  if (missing.empty()) return;
  if (missing.size() > 1 && unexpected.size() >= missing.size()) {
    fail(
        "the checkpoint lacks {} of the model, such as {}, and has {} under other names, such as {}; if a library "
        "renames weights as it loads them, give the loaded model's state_dict()",
        counted(std::ssize(missing), "weight"), in_quotes(missing[0]), unexpected.size(), in_quotes(unexpected[0]));
  }
  constexpr size_t kListed = 50;
  fail(
      "the checkpoint lacks {} of the model: {}{}; give all its files, or keep the model's own values for these with "
      "--partial-weights, partial_weights=True or, in update_weights, strict=False",
      counted(std::ssize(missing), "weight"),
      join(std::span(missing).first(std::min(kListed, missing.size())), in_quotes),
      missing.size() > kListed ? ", ..." : "");
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.type_str() == b.type_str() && ((a.bytes().data() == b.bytes().data() && a.strides() == b.strides()) ||
                                          a.dense().bytes().text() == b.dense().bytes().text());
}

Tensor as_given(const std::string& name, const Tensor& tensor, const ir::Type& type) {
  Tensor result = converted(tensor, type.dtype);
  if (result.type_str() != type.str()) {
    fail("the weight {} is {} in the model, but is given as {}", in_quotes(name), type.str(), tensor.type_str());
  }
  return result;
}

WeightTypes weight_types_in(const ir::Graph& graph) {
  WeightTypes types;
  for (const ir::Value node : graph.nodes) {
    if (const std::string name = ir::weight_name(node); !name.empty()) types.emplace(name, node.type());
  }
  return types;
}

ir::Weights match_weights(std::span<const NamedTensor> given, const WeightTypes& types, const WeightNames& names,
                          UnexpectedKeys unexpected) {
  ir::Weights weights = renamed(given, names, unexpected);
  for (auto& [name, tensor] : weights) {
    if (types.contains(name)) tensor = as_given(name, tensor, types.at(name));
  }
  return weights;
}

formats::ExportedProgram with_weights(formats::ExportedProgram program, std::span<const NamedTensor> given,
                                      const WeightNames& ties) {
  std::map<std::string, formats::DTypeCode> dtypes;
  for (const formats::Port& port : program.inputs) {
    const auto recorded = program.tensors.find(port.argument.text);
    if (port.is_weight() && recorded != program.tensors.end()) dtypes.emplace(port.name, recorded->second.dtype);
  }
  program.weight = [own = program.weight, weights = renamed(given, ties, UnexpectedKeys::kIgnore), ties,
                    dtypes](const std::string& name) mutable {
    const auto found = ties.contains(name) ? weights.find(ties.at(name)) : weights.end();
    if (found != weights.end() && !dtypes.contains(name)) return found->second;  // it is wrapped in another
    if (found != weights.end()) return found->second = converted(found->second, dtypes.at(name).dtype());
    try {
      return own(name);
    } catch (const Error&) {
      fail(
          "it has no data, and is not among the given weights; if it is a buffer that checkpoints leave out, give it "
          "too, or keep it off the meta device");
    }
  };
  return program;
}

}  // namespace lowbeam
