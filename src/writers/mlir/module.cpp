#include "writers/mlir/module.h"

#include <fmt/core.h>

#include <utility>

#include "formats/safetensors.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir {
namespace {

/// Stands on both sides of the number of an inline weight. `string_literal` keeps it out of any other text.
constexpr char kMark = '\0';

void write_digits(OutputFile& file, const Tensor& data) {
  writers::stream_elements(data, [&](std::string_view piece) { file.write(hexadecimal(piece)); });
}

}  // namespace

Module::Module(const ir::Graph& graph, Storage storage) : storage_(storage) {
  for (const ir::Value input : graph.inputs) {
    header_ += fmt::format("// {}: {}\n", string_literal(input.as<ir::Input>()->name), input.type().str());
  }
  header_ += "module {\n";
}

std::string Module::add_weight(const std::string& name, const Tensor& data) {
  const std::string key = names_.take(identifier(name));
  weights_.push_back({key, data});
  if (storage_ == Storage::kInline) return fmt::format("dense<\"0x{0}{1}{0}\">", kMark, weights_.size() - 1);
  if (storage_ == Storage::kResources) return fmt::format("dense_resource<{}>", key);
  header_ += fmt::format("  util.global private @weights.{0} = #flow.parameter.named<\"model\"::\"{0}\"> : {1}\n", key,
                         type_text(ir::type_of(data)));
  return "@weights." + key;
}

void Module::write(std::string_view function, OutputFiles& outputs, const std::string& path,
                   const std::string& parameters) const {
  OutputFile& file = outputs.add(path);
  file.write(header_);
  for (size_t start = 0; (start = function.find(kMark)) != std::string_view::npos;) {
    const size_t end = function.find(kMark, start + 1);
    file.write(function.substr(0, start));
    write_digits(file, weights_.at(std::stoul(std::string(function.substr(start + 1, end - start - 1)))).tensor);
    function.remove_prefix(end + 1);
  }
  file.write(function);
  file.write("}\n");
  if (storage_ == Storage::kResources && !weights_.empty()) write_resources(file);
  if (storage_ != Storage::kParameters) return;
  std::vector<formats::PendingTensor> pending;
  pending.reserve(weights_.size());
  for (const NamedTensor& weight : weights_) pending.push_back(formats::PendingTensor::of(weight));
  formats::write_safetensors(outputs.add(parameters), std::move(pending));
}

// A resource is a hexadecimal string that starts with its alignment.
void Module::write_resources(OutputFile& file) const {
  file.write("\n{-#\n  dialect_resources: {\n    builtin: {");
  std::string_view separator;
  for (const NamedTensor& weight : weights_) {
    file.write(fmt::format("{}\n      {}: \"0x40000000", std::exchange(separator, ","), weight.name));
    write_digits(file, weight.tensor);
    file.write("\"");
  }
  file.write("\n    }\n  }\n#-}\n");
}

Tensor as_stored(const Tensor& data) {
  const bool is_bytes = data.dtype() == DType::kBool || is_float8(data.dtype());
  return is_bytes ? Tensor(DType::kI8, data.shape(), data.strides(), data.bytes()) : data;
}

}  // namespace lowbeam::mlir
