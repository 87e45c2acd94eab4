#include "model/options.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "backends/cpu/threads/processors.h"
#include "base/error.h"
#include "base/file_names.h"
#include "base/text.h"
#include "model/fixed_sizes.h"
#include "model/targets.h"
#include "passes/quantize/quantize.h"
#include "writers/common/decompositions.h"

namespace lowbeam {
namespace {

using Options = CompileOptions;
using enum Option::Type;

constexpr int kMaxThreads = 1024;

void require_one_of(std::string_view name, const std::string& value, std::initializer_list<std::string_view> choices) {
  if (std::ranges::count(choices, value) != 0) return;
  fail("{} must be {}, not {}", name, join(choices, in_quotes, " or "), in_quotes(value));
}

// clang-format off
constexpr auto kOptionTable = std::to_array<Option>({
  {.name = "weights", .field = &Options::weights, .type = kPaths, .targets = kAnyTarget,
   .help = "Weights to use in place of the model's own: a checkpoint, an index of shards, or their folder",
   .example = "model.safetensors", .changes_model = true},
  {.name = "partial_weights", .field = &Options::partial_weights, .type = kFlag, .targets = kAnyTarget,
   .help = "Keep the model's own values for the weights that a checkpoint lacks", .changes_model = true},
  {.name = "precision", .field = &Options::precision, .type = kText, .targets = kAnyTarget,
   .help = "Compute in float16, bfloat16 or float32, in place of the model's dtype. Inputs and outputs keep theirs",
   .example = "bfloat16", .changes_model = true,
   .check = [](const Options& o) { require_one_of("precision", o.precision, {"float16", "bfloat16", "float32"}); }},
  {.name = "keep_float32", .field = &Options::keep_float32, .type = kNames, .targets = kAnyTarget,
   .help = "Modules that stay in float32 in a half-precision or quantized model, by path or by a pattern with * and ?",
   .example = "*", .changes_model = true},
  {.name = "quantize", .field = &Options::quantize, .type = kText, .targets = kAnyTarget,
   .help = "Quantize the large float weights: int8-weights or int4-weights; or int8 or int4, with the activations",
   .example = "int8", .changes_model = true,
   .check = [](const Options& o) { passes::Scheme::named(o.quantize); }},
  {.name = "calibration", .field = &Options::calibration, .type = kPaths, .targets = kAnyTarget,
   .help = "Typical calls, from which quantize learns: files of inputs or their folder, or in Python the calls themselves",
   .example = "x.npy", .changes_model = true},
  {.name = "sizes", .field = &Options::sizes, .type = kSizes, .targets = kAnyTarget,
   .help = "Values that make dynamic sizes static, by the names that inspect shows",
   .example = "batch=1", .changes_model = true, .check = [](const Options& o) { parse_size(o.sizes.back()); }},

  {.name = "target", .field = &Options::target, .type = kText, .targets = kAnyTarget,
   .help = "What to compile for. By default the output file's extension decides, or else the device",
   .example = "cpu", .check = [](const Options& o) { target_named(o.target); }},
  {.name = "device", .field = &Options::device, .type = kText, .targets = kAnyEngine,
   .help = "Where the engine runs: cpu (the default), cuda or cuda:N",
   .example = "cpu", .check = [](const Options& o) { o.gpu(); }},
  {.name = "threads", .field = &Options::threads, .type = kInteger, .targets = kAnyTarget,
   .help = "How many threads run the engine, and quantize weights. By default, one for each usable processor",
   .example = "1", .check = [](const Options& o) { o.thread_count(); }},
  {.name = "tf32", .field = &Options::tf32, .type = kFlag, .targets = kAnyEngine,
   .help = "On a GPU, let float32 matmuls and convolutions round their operands to TF32"},
  {.name = "memory_limit", .field = &Options::memory_limit, .type = kBytes, .targets = kCpuEngine | kEngineFile,
   .help = "The most memory that the engine may hold. Weights stay in their files, and are packed as they are used",
   .example = "4GB"},
  {.name = "keep_example", .field = &Options::keep_example, .type = kFlag, .targets = kEngineFile,
   .help = "Store the values of the example inputs, which may be private, and not only their shapes"},

  {.name = "cache_limit", .field = &Options::cache_limit, .type = kBytes, .targets = kGenerator,
   .help = "The most memory that the keys and values of all requests may take. By default, a quarter of the machine's",
   .example = "1GB"},
  {.name = "cache_dtype", .field = &Options::cache_dtype, .type = kText, .targets = kGenerator,
   .help = "The dtype of the cached keys and values: float32, float16 or bfloat16. By default, the model's",
   .example = "float16",
   .check = [](const Options& o) { require_one_of("cache_dtype", o.cache_dtype, {"float32", "float16", "bfloat16"}); }},
  {.name = "no_prefix_reuse", .field = &Options::no_prefix_reuse, .type = kFlag, .targets = kGenerator,
   .help = "Compute every prompt in full, so that no request can tell from its speed what another began with"},

  {.name = "decompose", .field = &Options::decompose, .type = kNames, .targets = kOnnxFile | kMlirFile | kFxGraph,
   .help = "Composites to write out as simpler operators, even where the target has them",
   .example = "attention", .check = [](const Options& o) { const writers::Decompositions checked(o.decompose); }},
  {.name = "opset", .field = &Options::opset, .type = kInteger, .targets = kOnnxFile,
   .help = "The ONNX opset, from 17 to 26. By default 20 (17 for QONNX), or the first that has all that the model needs",
   .example = "23"},
  {.name = "runtime", .field = &Options::runtime, .type = kText, .targets = kStandardOnnxFile,
   .help = "The runtime that the ONNX file must suit: onnxruntime (the default) or tensorrt",
   .example = "tensorrt",
   .check = [](const Options& o) { require_one_of("runtime", o.runtime, {"onnxruntime", "tensorrt"}); }},
  {.name = "input_names", .field = &Options::input_names, .type = kNames, .targets = kOnnxFile,
   .help = "New names for the first inputs of the ONNX file", .example = "input"},
  {.name = "output_names", .field = &Options::output_names, .type = kNames, .targets = kOnnxFile,
   .help = "New names for the first outputs of the ONNX file", .example = "output"},
  {.name = "named_outputs", .field = &Options::named_outputs, .type = kFlag, .targets = kOnnxFile,
   .help = "Give the ONNX file's outputs the model's names, such as logits, in place of output_0 and so on"},
  {.name = "external_data", .field = &Options::external_data, .type = kFlag, .targets = kOnnxFile,
   .help = "Put the weights in a .data file beside the ONNX file, even if they take less than 2 GB"},
  {.name = "parameters", .field = &Options::parameters, .type = kPath, .targets = kLinalgFile,
   .help = "A .safetensors file to write the weights to, which the MLIR then reads as IREE's parameters",
   .example = "parameters.safetensors",
   .check = [](const Options& o) {
     if (!has_extension(o.parameters, ".safetensors")) fail("the name of a parameter file must end in .safetensors");
   }},
});
// clang-format on

std::optional<int64_t> whole_integer(std::string_view text) {
  int32_t number = 0;
  const std::from_chars_result read = std::from_chars(text.begin(), text.end(), number);
  return read.ec == std::errc() && read.ptr == text.end() ? std::optional(number) : std::nullopt;
}

int64_t parse_bytes(std::string_view text) {
  if (const std::optional<int64_t> bytes = from_byte_units(text)) return *bytes;
  fail("a memory limit is a positive number of bytes, or one with a unit, such as '4GB' or '512MiB'; not {}",
       in_quotes(text));
}

void parse_into(bool& flag, const Option& option, std::string_view text) {
  require_one_of(option.name, std::string(text), {"true", "false"});
  flag = text == "true";
}

void parse_into(std::optional<int64_t>& number, const Option& option, std::string_view text) {
  number = option.type == kBytes ? parse_bytes(text) : whole_integer(text);
  if (!number) fail("{} must be a small integer, not {}", option.name, in_quotes(text));
}

void parse_into(std::string& value, const Option& /*option*/, std::string_view text) { value = text; }

void parse_into(std::vector<std::string>& list, const Option& /*option*/, std::string_view text) {
  list.emplace_back(text);
}

}  // namespace

std::span<const Option> option_table() { return kOptionTable; }

bool Option::is_set(const CompileOptions& options) const {
  return std::visit([&](auto member) { return options.*member != CompileOptions().*member; }, field);
}

void CompileOptions::set(std::string_view name, std::string_view value) {
  const auto* option = std::ranges::find(kOptionTable, name, &Option::name);
  if (option == kOptionTable.end()) {
    std::vector<std::string> names;
    names.reserve(kOptionTable.size());
    for (const Option& known : kOptionTable) names.emplace_back(known.name);
    fail("there is no option named {}; did you mean {}?", in_quotes(name), in_quotes(nearest_word(name, names)));
  }
  std::visit([&](auto member) { parse_into(this->*member, *option, value); }, option->field);
  if (option->check != nullptr) option->check(*this);
}

std::optional<int> CompileOptions::gpu() const {
  if (device.empty()) return target == "cuda" ? std::optional(0) : std::nullopt;
  if (device == "cpu") return std::nullopt;
  if (device == "cuda") return 0;
  constexpr std::string_view kPrefix = "cuda:";
  const int64_t index = device.starts_with(kPrefix) ? whole_integer(device.substr(kPrefix.size())).value_or(-1) : -1;
  if (index < 0) fail("there is no engine for the device {}; use 'cpu', 'cuda' or 'cuda:N'", in_quotes(device));
  return static_cast<int>(index);
}

int CompileOptions::thread_count() const {
  if (!threads) return std::min(cpu::usable_processors(), kMaxThreads);
  if (*threads < 1 || *threads > kMaxThreads) fail("threads must be from 1 to {}, not {}", kMaxThreads, *threads);
  return static_cast<int>(*threads);
}

std::string name_of_device(std::optional<int> gpu) { return gpu ? fmt::format("cuda:{}", *gpu) : "cpu"; }

}  // namespace lowbeam
