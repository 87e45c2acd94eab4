#include "model/model.h"

#include <algorithm>
#include <utility>

#include "aten/calling_convention.h"
#include "aten/import.h"
#include "aten/output_names.h"
#include "aten/weight_ties.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/text.h"
#include "formats/file_kind.h"
#include "formats/pt2.h"
#include "ir/obstacles.h"
#include "ir/signature.h"
#include "ir/text.h"
#include "model/quantized_checkpoint.h"
#include "passes/raise/clamped_weights.h"
#include "passes/raise/quantizers.h"

namespace lowbeam {
namespace {

/// Adds the weights that the engine file does not hold, but refers to.
void follow_references(const formats::EngineDescription& description, const std::string& path,
                       std::span<const NamedTensor> given, Model& model) {
  const ir::Weights replaced =
      match_weights(given, weight_types_in(model.graph), model.weight_names, UnexpectedKeys::kIgnore);
  formats::Referrer referrer(path, model.files);
  for (const auto& [name, reference] : description.references) {
    if (replaced.contains(name)) model.files.protect(referrer.path_of(reference));
    model.weights.emplace(name, replaced.contains(name) ? replaced.at(name) : referrer.follow(reference));
  }
}

Model from_engine_file(const formats::EngineFile& file, const std::string& path, const GivenWeights& all_given,
                       const FileVersion& version, int threads) {
  const formats::EngineDescription& description = file.description;
  Model model{.graph = ir::parse(description.graph),
              .weights = {},
              .calling_convention = description.calling_convention,
              .sample_inputs = description.sample_inputs,
              .weight_names = description.weight_names,
              .example_shapes = description.example_shapes,
              .state_dict_names = description.state_dict_names,
              .attachments = description.attachments};
  for (const NamedTensor& weight : file.weights) model.weights.emplace(weight.name, weight.tensor);
  const QuantizedCheckpoint checkpoint(all_given, weight_types_in(model.graph));
  const GivenWeights& given = checkpoint.floats();
  if (!description.references.empty()) follow_references(description, path, given.tensors, model);
  for (const ir::Value node : model.graph.nodes) {
    const std::string name = ir::weight_name(node);
    if (name.empty()) continue;
    const auto stored = model.weights.find(name);
    if (stored == model.weights.end() || stored->second.type_str() != node.type().str()) {
      fail("the engine file is damaged: it has no weight {} of type {}", in_quotes(name), node.type().str());
    }
  }
  model.quantized_weights = QuantizedWeights(description.quantization, model.weights);
  model.quantized_weights.use_threads(threads);
  model.narrow_weights = file.narrow_weights;
  for (const auto& [name, narrow] : model.narrow_weights) model.weights.erase(name);
  if (!all_given.tensors.empty()) model.unpack_weights();
  for (const std::string& name : model.quantized_weights.source_names()) model.weight_names.emplace(name, name);
  checkpoint.refuse_others(model.weight_names);
  require_whole(given, model.weight_names, model.state_dict_names);
  const auto stored = [&](const std::string& name) {
    return model.weights.contains(name) ? std::optional(model.weights.at(name)) : std::nullopt;
  };
  for (const auto& [name, tensor] :
       model.quantized_weights.match(given.tensors, model.graph, model.weight_names, UnexpectedKeys::kIgnore, stored)) {
    if (model.weights.contains(name)) model.weights[name] = tensor;
  }
  model.engine_file = version;
  checkpoint.apply(model);
  return model;
}

Model from_file(const Bytes& file, const std::string& path, const GivenWeights& given, const CompileOptions& options) {
  const formats::FileKind kind = formats::kind_of(file.text());
  if (kind == formats::FileKind::kZip) return Model::import(formats::read_pt2(file), given, options);
  if (kind == formats::FileKind::kSafetensors) {
    if (const std::optional<formats::EngineFile> engine = formats::read_engine_file(file)) {
      return from_engine_file(*engine, path, given, MappedFile::holding(file)->version(), options.thread_count());
    }
  }
  fail("this is {}; lowbeam takes a .pt2 file from torch.export.save, or an engine file of its own",
       formats::describe(kind));
}

WeightNames names_in_graph(WeightNames ties, const ir::Weights& used) {
  WeightNames used_as;
  for (const auto& [name, tensor] : used) used_as.emplace(ties.emplace(name, name).first->second, name);
  for (auto& [name, tie] : ties) tie = used.contains(name) ? name : used_as[tie];
  return ties;
}

std::set<std::string> state_dict_names_of(const formats::ExportedProgram& program) {
  std::set<std::string> names;
  for (const formats::Port& port : program.inputs) {
    if (port.role != "parameter" && port.role != "buffer") continue;
    names.insert(port.name);
    for (const std::string& part : program.wrapped_in(port.name)) names.insert(port.name + "." + part);
  }
  return names;
}

/// Those of the matrices that a quantized checkpoint could replace, and the names of the other weights.
WeightTypes weight_types_of(const formats::ExportedProgram& program) {
  WeightTypes types;
  for (const formats::Port& port : program.inputs) {
    const auto tensor = program.tensors.find(port.argument.text);
    if (!port.is_weight() || tensor == program.tensors.end()) continue;
    ir::Type& type = types[port.name];
    if (tensor->second.sizes.size() != 2 || !port.name.ends_with(".weight")) continue;
    type = {tensor->second.dtype.dtype(), {tensor->second.sizes[0].value, tensor->second.sizes[1].value}};
  }
  return types;
}

/// A program records the example's shapes even where its example has no values that lowbeam can read, as on the meta
/// device.
std::vector<Extents> example_shapes_of(const formats::ExportedProgram& program) {
  std::vector<Extents> shapes;
  for (const formats::Port& port : program.inputs) {
    if (port.role != "user_input") continue;
    Extents& shape = shapes.emplace_back();
    const auto tensor = program.tensors.find(port.argument.text);
    if (tensor == program.tensors.end()) continue;  // an int
    for (const formats::RecordedSize& size : tensor->second.sizes) {
      if (shape.emplace_back(size.value) < 0) return {};
    }
    if (tensor->second.dtype.is_complex()) shape.push_back(2);
  }
  return shapes;
}

formats::EngineDescription engine_description(const Model& model, bool keeps_example) {
  std::vector<Extents> shapes = model.sample_inputs.empty() ? model.example_shapes : std::vector<Extents>();
  for (const Tensor& sample : model.sample_inputs) shapes.push_back(sample.shape());
  if (keeps_example && model.sample_inputs.size() != ir::Signature(model.graph).caller_count()) {
    fail("there is no example to keep, as the model came without the values of one");
  }
  return {ir::print(model.graph),
          model.calling_convention,
          keeps_example ? model.sample_inputs : std::vector<Tensor>(),
          shapes,
          model.weight_names,
          model.state_dict_names,
          model.quantized_weights.record(model.graph),
          model.attachments};
}

}  // namespace

Model Model::import(const formats::ExportedProgram& program, const GivenWeights& all_given,
                    const CompileOptions& options) {
  const QuantizedCheckpoint checkpoint(all_given, all_given.tensors.empty() ? WeightTypes() : weight_types_of(program));
  const GivenWeights& given = checkpoint.floats();
  const WeightNames ties = aten::find_ties(program);
  auto [graph, weights, contiguity] = given.tensors.empty()
                                          ? aten::import_program(program)
                                          : aten::import_program(with_weights(program, given.tensors, ties));
  WeightNames names = names_in_graph(ties, weights);
  const ir::Signature signature(graph);  // throws if the inputs do not determine every size
  const bool has_samples = program.sample_inputs.size() == signature.caller_count();
  const passes::QuantizerForm form =
      options.target == "qonnx" ? passes::QuantizerForm::kFloats : passes::QuantizerForm::kIntegers;
  const passes::RaisedQuantizers raised =
      passes::raise_quantizers(passes::settle_clamped_weights(graph), weights, form);
  Model model{{},
              std::move(weights),
              aten::calling_convention_of(program, contiguity),
              has_samples ? program.sample_inputs : std::vector<Tensor>(),
              std::move(names)};
  model.example_shapes = example_shapes_of(program);
  model.state_dict_names = state_dict_names_of(program);
  model.files = given.files;
  require_whole(given, model.weight_names, model.state_dict_names);
  model.replace_graph(raised.graph, raised.frozen);
  checkpoint.apply(model);
  return model;
}

void Model::replace_graph(ir::Graph rewritten, const std::set<std::string>& frozen) {
  graph = std::move(rewritten);
  engine_file.reset();
  quantized_weights.quantize(graph, weights, frozen);
  for (const auto& [name, tensor] : weights) weight_names.emplace(name, name);
  const std::vector<std::string> sources = quantized_weights.source_names();
  const std::set<std::string> is_source(sources.begin(), sources.end());
  for (auto& [name, stored_as] : weight_names) {
    if (!weights.contains(stored_as) && !is_source.contains(stored_as)) stored_as.clear();
  }
}

std::vector<NamedTensor> Model::initial_state() const {
  std::vector<NamedTensor> state;
  for (const ir::Value node : graph.inputs) {
    const ir::Input& input = *node.as<ir::Input>();
    if (!input.buffer.empty()) state.push_back({input.name, weights.at(input.buffer)});
  }
  return state;
}

WeightTypes Model::weight_types() const {
  WeightTypes types;
  for (const auto& [name, tensor] : weights) types.emplace(name, ir::type_of(tensor));
  for (const auto& [name, narrow] : narrow_weights) {
    types.emplace(name, ir::Type{narrow.dtype, {narrow.shape.begin(), narrow.shape.end()}});
  }
  return types;
}

// A name is used only if it is unambiguous, so that an output can be looked up by either of its names.
std::vector<std::string> Model::output_names() const {
  std::vector<std::string> names = ir::output_names(graph);
  std::set<std::string> taken(names.begin(), names.end());
  const std::vector<std::string> paths = aten::output_paths(calling_convention);
  for (size_t i = 0; i < std::min(names.size(), paths.size()); ++i) {
    if (!paths[i].empty() && taken.insert(paths[i]).second) names[i] = paths[i];
  }
  return names;
}

std::vector<bool> Model::complex_outputs() const {
  std::vector<bool> flags = aten::complex_outputs(calling_convention);
  flags.resize(graph.outputs.size());
  return flags;
}

void Model::unpack_weights() {
  for (const auto& [name, narrow] : std::exchange(narrow_weights, {})) weights.emplace(name, narrow.unpacked());
}

Model Model::load(const std::string& path, const GivenWeights& given, const CompileOptions& options) {
  Model model = load_for_engine(path, given, options);
  try {
    model.unpack_weights();
  } catch (const Error& error) {
    fail("{}: {}", printable(path), error.what());
  }
  model.files.require_unchanged();
  return model;
}

Model Model::load_for_engine(const std::string& path, const GivenWeights& given, const CompileOptions& options) {
  InputFiles files = given.files;
  try {
    const Bytes file = files.map(path);
    Model model = from_file(file, path, given, options);
    model.files.add(files);
    model.files.require_unchanged();
    file.give_back_pages();
    return model;
  } catch (const ir::Obstructed& error) {
    files.require_unchanged();  // a file that changed is the likelier cause
    throw ir::Obstructed(fmt::format("{}: {}", printable(path), error.what()), error.obstacles, error.remains);
  } catch (const Error& error) {
    files.require_unchanged();
    fail("{}: {}", printable(path), error.what());
  }
}

void Model::save(const std::string& path, const SaveOptions& options) const {
  save(path, options, weight_types(), [this](const std::string& name) { return weights.at(name); });
}

void Model::save(const std::string& path, const SaveOptions& options, const WeightTypes& types,
                 FunctionRef<Tensor(const std::string&)> fetch) const {
  InputFiles inputs = files;
  formats::Referrer referrer(path, inputs);
  formats::EngineDescription description = engine_description(*this, options.keeps_example);
  std::vector<formats::PendingTensor> pending;
  for (const auto& [name, type] : types) {
    if (options.refers_to_checkpoints) {
      const Tensor weight = fetch(name);
      inputs.add(weight.bytes());
      if (const std::optional<formats::WeightReference> reference = referrer.refer_to(weight)) {
        description.references.emplace(name, *reference);
        continue;
      }
    }
    pending.push_back({name, type.dtype, ir::static_sizes(type.shape), [fetch, key = name] { return fetch(key); }});
  }
  if (engine_file) inputs.allow_replacing(*engine_file);
  OutputFiles outputs(inputs, options.use);
  formats::write_engine_file(outputs.add(path), description, std::move(pending));
  outputs.commit();
}

}  // namespace lowbeam
