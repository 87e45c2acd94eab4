#include "api/given_weights.h"

#include <algorithm>
#include <set>

#include "base/element.h"
#include "base/error.h"
#include "base/text.h"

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

/// Keyed by what `names` makes of their names. Of two with one name, the later counts.
ir::Weights renamed(std::span<const NamedTensor> given, const WeightNames& names, Strangers strangers) {
  const std::string prefix = strangers == Strangers::kIgnore ? missing_prefix(given, names) : "";
  ir::Weights weights;
  std::map<std::string, std::string> given_as;
  for (const NamedTensor& weight : given) {
    const auto name = names.find(prefix + weight.name);
    if (name == names.end() && strangers == Strangers::kRefuse) {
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

ir::Weights match_weights(std::span<const NamedTensor> given, const ir::Graph& graph, const WeightNames& names,
                          Strangers strangers) {
  ir::Weights weights = renamed(given, names, strangers);
  for (const ir::Value node : graph.nodes) {
    const auto found = weights.find(ir::weight_name(node));
    if (found != weights.end()) found->second = as_given(found->first, found->second, node.type());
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
  program.weight = [own = program.weight, weights = renamed(given, ties, Strangers::kIgnore), ties,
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
