#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <new>

#include "base/error.h"
#include "formats/tensor_file.h"
#include "tools/cli/commands.h"

namespace lowbeam::cli {
namespace {

constexpr int kBadInput = 1;
constexpr int kWrongUsage = 2;

void add_size(Arguments& arguments, const std::string& assignment) {
  const size_t equals = assignment.find('=');
  const char* end = assignment.data() + assignment.size();
  int64_t value = 0;
  const std::from_chars_result number = std::from_chars(assignment.data() + equals + 1, end, value);
  if (equals == std::string::npos || number.ec != std::errc{} || number.ptr != end) {
    throw CLI::ValidationError("--size", "expected NAME=NUMBER, not " + assignment);
  }
  arguments.sizes[assignment.substr(0, equals)] = value;
}

void set_device(Arguments& arguments, const std::string& name) {
  try {
    arguments.device.gpu = gpu_named(name);
  } catch (const Error& error) {
    throw CLI::ValidationError("--device", error.what());
  }
}

void add_memory_limit(CLI::App& command, Arguments& arguments) {
  const auto set = [&arguments](const std::string& text) {
    try {
      arguments.device.memory_limit = bytes_named(text);
    } catch (const Error& error) {
      throw CLI::ValidationError("--memory-limit", error.what());
    }
  };
  command.add_option_function<std::string>("--memory-limit", set,
                                           "Such as 4GB. Weights stay in their files, and are packed as they are used");
}

void add_export_options(CLI::App& command, ExportOptions& options) {
  const auto add_list = [&](const char* name, std::vector<std::string>& list, const char* description) {
    command.add_option(name, list, description)->delimiter(',')->allow_extra_args(false);
  };
  add_list("--decompose", options.decompose,
           "Composites to write out: attention,gelu,layer_norm,linear,rms_norm,softmax");
  command.add_option("--opset", options.opset, "ONNX: from 18 to 23 (default: 20, or 21 for quantized groups)");
  command.add_option("--runtime", options.runtime, "ONNX: onnxruntime (default) or tensorrt");
  add_list("--input-names", options.input_names, "ONNX: new names for the inputs");
  add_list("--output-names", options.output_names, "ONNX: new names for the outputs");
  command.add_flag("--external-data", options.external_data, "ONNX: put the weights in OUTPUT.data even below 2 GB");
  command.add_option("--parameters", options.parameters, "MLIR: a .safetensors file for the weights, for IREE");
}

void describe_commands(CLI::App& app, Arguments& arguments) {
  const auto command = [&](const char* name, const char* description, void (*action)(const Arguments&)) {
    CLI::App* subcommand = app.add_subcommand(name, description);
    subcommand->add_option("model", arguments.model, "A .pt2 file or an engine file")->required();
    subcommand
        ->add_option("--weights", arguments.weights,
                     "Weights in place of the model's own: a checkpoint, an index of shards, or their folder")
        ->allow_extra_args(false);
    subcommand->add_flag("--partial-weights", arguments.has_partial_weights,
                         "Keep the model's own values for the weights that --weights lacks");
    subcommand
        ->add_option("--quantize", arguments.quantize, "Quantize the large float weights, and for int8 their inputs")
        ->check(CLI::IsMember({"int8", "int8-weights", "int4-weights"}));
    subcommand->add_option("--precision", arguments.precision, "Narrow a float32 model")
        ->check(CLI::IsMember({"float16", "bfloat16"}));
    subcommand
        ->add_option("--keep-float32", arguments.keep_float32, "Modules to compute in float32, such as 'layers.*.mlp'")
        ->delimiter(',')
        ->allow_extra_args(false);
    subcommand->callback([&arguments, action] { action(arguments); });
    return subcommand;
  };
  const auto add_call_options = [&](CLI::App* subcommand) {
    subcommand->add_option("--inputs", arguments.inputs,
                           "An .npy, .npz or .safetensors file (default: the model's example, or made-up values)");
    subcommand
        ->add_option_function<int>(
            "--threads", [&](int threads) { arguments.device.threads = threads; },
            "Default: one for each usable processor")
        ->check(CLI::Range(1, 1024));
    subcommand->add_option_function<std::string>(
        "--device", [&](const std::string& name) { set_device(arguments, name); }, "cpu (default), cuda or cuda:N");
    subcommand->add_flag("--tf32", arguments.device.allows_tf32, "On a GPU, let float32 products round to TF32");
    add_memory_limit(*subcommand, arguments);
  };

  CLI::App* compiling = command("compile", "Write an engine file, ONNX or MLIR", compile);
  compiling->add_option("-o,--output", arguments.output, "A .lbe, .onnx or .mlir file")
      ->required()
      ->check([](const std::string& path) {
        return is_export_name(path) ? "" : "the name must end in .lbe, .onnx or .mlir";
      });
  add_export_options(*compiling, arguments.exporting);
  add_memory_limit(*compiling, arguments);
  compiling->add_flag("--keep-example", arguments.exporting.keeps_example,
                      "Engine file: store the example's values, and not only its shapes");

  command("precompile", "Put a model's CUDA kernels into the cache, without a GPU", precompile)
      ->add_option("--sm", arguments.architectures, "The GPUs' architectures, such as 80,90")
      ->required()
      ->delimiter(',')
      ->allow_extra_args(false);

  CLI::App* running = command("run", "Run a model once", run);
  add_call_options(running);
  running
      ->add_option("-o,--output", arguments.output,
                   "An .npz or .safetensors file for the outputs (default: print their first values)")
      ->check([](const std::string& path) {
        return formats::is_tensor_file_name(path) ? "" : "the name must end in .npz or .safetensors";
      });

  CLI::App* inspecting =
      command("inspect", "Show a model's obstacles, inputs, sizes, costs and weights", inspect_model);
  inspecting->add_option("--target", arguments.target, "Whose obstacles to look for (default: cpu)")
      ->check(CLI::IsMember({"cpu", "cuda", "onnx", "tensorrt", "linalg"}));
  inspecting->add_flag("--json", arguments.shows_json, "Print JSON");
  inspecting->add_option("--html", arguments.html, "Also write a page that shows the model");
  CLI::Option* ir = inspecting->add_flag("--ir", arguments.shows_ir, "Print the graph instead");
  inspecting->add_flag("--optimized", arguments.is_optimized, "With --ir: the graph after the passes")->needs(ir);
  CLI::Option* cuda =
      inspecting->add_flag("--cuda", arguments.shows_cuda, "Print the CUDA engine's steps and kernels instead")
          ->excludes(ir);
  for (const char* name : {"--target", "--json", "--html"}) inspecting->get_option(name)->excludes(ir, cuda);

  CLI::App* timing = command("bench", "Measure a model's latency", bench);
  add_call_options(timing);
  const auto add_sizes = [&](const std::vector<std::string>& assignments) {
    for (const std::string& assignment : assignments) add_size(arguments, assignment);
  };
  timing
      ->add_option_function<std::vector<std::string>>("--size", add_sizes,
                                                      "NAME=NUMBER,... with the names that inspect shows")
      ->delimiter(',')
      ->allow_extra_args(false);
  timing->add_option("--seconds", arguments.seconds, "How long to measure (default: 2)")
      ->check(CLI::Range(0.0, 3600.0));
  timing->add_flag("--profile", arguments.profiles, "Also show the time of each kernel");
  timing->add_option("--html", arguments.html, "Write the page that inspect does, with the times");
  timing->add_option("--trace", arguments.trace, "Write the times as a trace for Perfetto");

  CLI::App* checking = command("check", "Hold an engine against the reference evaluator, at many sizes", check_model);
  add_call_options(checking);
  // The checker sets the precision last, and every other command sets it before it quantizes.
  checking->get_option("--quantize")->excludes("--precision", "--keep-float32");
  checking->add_option("--reproducer", arguments.reproducer, "An engine file for a few operations that show a fault");
  checking
      ->add_option("--gflop", arguments.gigaflops,
                   "The most arithmetic for one call, beside the example's (default: 4)")
      ->check(CLI::Range(0.0, 1e6));
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Compiles and runs PyTorch models that torch.export has saved.", "lowbeam");
  app.set_version_flag("--version", "lowbeam " LOWBEAM_VERSION);
  app.require_subcommand(1);
  Arguments arguments;
  describe_commands(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (std::fflush(stdout) != 0) fail("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace lowbeam::cli

int main(int argc, char** argv) {
  try {
    return lowbeam::cli::run_command_line(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("lowbeam: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lowbeam: %s\n", error.what());
  }
  return lowbeam::cli::kBadInput;
}
