#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <new>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "formats/tensor_file.h"
#include "generate/generation_options.h"
#include "model/targets.h"
#include "tools/cli/commands.h"

namespace lowbeam::cli {
namespace {

constexpr int kBadInput = 1;
constexpr int kWrongUsage = 2;

std::string flag_for(std::string_view name) {
  std::string flag = fmt::format("--{}", name);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

/// Adds a flag for each row of the table of options that has a meaning for one of these kinds of target.
void add_compile_options(CLI::App& command, Arguments& arguments, unsigned kinds) {
  for (const Option& option : option_table()) {
    if ((option.targets & kinds) == 0) continue;
    const std::string flag = option.type == Option::Type::kSizes ? "--size" : flag_for(option.name);
    const auto set = [&arguments, &option, flag](const std::vector<std::string>& values) {
      for (const std::string& value : values) arguments.for_python.push_back(fmt::format("{}={}", option.name, value));
      try {
        for (const std::string& value : values) arguments.options.set(option.name, value);
      } catch (const Error& error) {
        throw CLI::ValidationError(flag, error.what());
      }
    };
    const std::string help(option.help);
    CLI::Option* added = nullptr;
    if (option.type == Option::Type::kFlag) {
      added = command.add_flag_callback(
          flag, [set] { set({"true"}); }, help);
    } else if (option.type >= Option::Type::kNames) {
      added = command.add_option_function<std::vector<std::string>>(flag, set, help)->allow_extra_args(false);
      if (option.type != Option::Type::kPaths) added->delimiter(',');  // a path may have a comma in it
    } else {
      added = command.add_option_function<std::string>(
          flag, [set](const std::string& value) { set({value}); }, help);
    }
    added->group("Options of the compilation");
  }
}

/// Adds an argument that only the Python part of the command reads.
CLI::Option* add_text(CLI::App& command, Arguments& arguments, const std::string& flag, const std::string& name,
                      const std::string& help) {
  const auto note = [&arguments, name](const std::string& value) {
    arguments.for_python.push_back(name + "=" + value);
  };
  return command.add_option(flag, help)->each(note)->type_name("TEXT");
}

CLI::Option* add_switch(CLI::App& command, Arguments& arguments, const std::string& name, const std::string& help) {
  return command.add_flag_callback(
      flag_for(name), [&arguments, name] { arguments.for_python.push_back(name + "=true"); }, help);
}

void add_generation_options(CLI::App& command, Arguments& arguments) {
  constexpr const char* kGroup = "Options of generation, with values as in JSON; null switches one off";
  for (const generate::GenerationOption& option : generate::generation_option_table()) {
    const std::string name(option.name);
    if (name == "logprobs") continue;  // the command prints only text
    CLI::Option* added = add_text(command, arguments, flag_for(name), name, std::string(option.help));
    added->transform([](const std::string& value) { return value.starts_with('.') ? "0" + value : value; });
    added->group(kGroup)->type_name("VALUE")->check([name](const std::string& value) -> std::string {
      try {
        generate::GenerationOptions::parse({{name, value}});
        return "";
      } catch (const Error& error) {
        return error.what();
      }
    });
  }
}

void add_serve(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("serve", "Serve models over HTTP, by OpenAI's API and KServe's");
  command.callback([&arguments] { serve(arguments); });
  add_text(command, arguments, "models", "models", "Engine files or .pt2 files. Each is named after its file")
      ->required()
      ->expected(1, -1)
      ->allow_extra_args();
  add_text(command, arguments, "--host", "host", "The address to listen on (default: 127.0.0.1)");
  add_text(command, arguments, "--api-key", "api_key",
           "What clients must send. Other users can see a flag, but not LOWBEAM_API_KEY, which is the default");
  const auto add_number = [&](const std::string& name, const std::string& help, int64_t least, int64_t most) {
    add_text(command, arguments, flag_for(name), name, help)->type_name("INT")->check(CLI::Range(least, most));
  };
  constexpr int64_t kMost = int64_t{1} << 40;
  add_number("port", "The port to listen on, or 0 for any (default: 8000)", 0, 65535);
  add_number("max_body_bytes", "The largest request (default: 32 MiB)", 1, kMost);
  add_number("max_requests", "How many requests may run or wait at once (default: 256)", 1, kMost);
  add_number("max_tokens", "How many tokens a request may bring and ask for (default: 65536)", 1, kMost);
  add_number("max_batch_size", "How many rows of several requests an engine gets at once (default: 32)", 1, kMost);
  add_compile_options(command, arguments, kAnyEngine | kGenerator);
}

void describe_commands(CLI::App& app, Arguments& arguments) {
  const auto command = [&](const char* name, const char* description, void (*action)(const Arguments&),
                           unsigned kinds) {
    CLI::App* subcommand = app.add_subcommand(name, description);
    subcommand->add_option("model", arguments.model, "A .pt2 file or an engine file")->required();
    add_compile_options(*subcommand, arguments, kinds);
    subcommand->callback([&arguments, action] { action(arguments); });
    return subcommand;
  };
  const auto add_inputs = [&](CLI::App* subcommand) {
    subcommand->add_option("--inputs", arguments.inputs,
                           "An .npy, .npz or .safetensors file (default: the model's example, or made-up values)");
  };

  CLI::App* compiling = command("compile", "Write an engine file, ONNX or MLIR", compile_model, kAnyFile);
  compiling->add_option("-o,--output", arguments.output, "A .lbe, .onnx or .mlir file")
      ->required()
      ->check([](const std::string& path) -> std::string {
        try {
          choose_target_for_file({}, path);
          return "";
        } catch (const Error& error) {
          return error.what();
        }
      });

  compiling->get_option("model")->description(
      "A .pt2 file, an engine file, or the name or folder of a language model or an embedder");
  add_text(*compiling, arguments, "--tokenizer", "tokenizer",
           "For a language model: the name or folder of another tokenizer");
  const char* trust = "Run the Python code that comes with a pretrained model's files";
  add_switch(*compiling, arguments, "trust_remote_code", trust);

  CLI::App* generating = command("generate", "Answer a prompt, or chat", generate_text, kCpuEngine | kGenerator);
  generating->get_option("model")->description(
      "A file from lowbeam compile NAME, or the name or folder of a language model");
  add_text(*generating, arguments, "prompt", "prompt",
           "The text to answer (default: each line of the input, as a chat)");
  CLI::Option* system = add_text(*generating, arguments, "--system", "system", "A system message for the chat");
  add_switch(*generating, arguments, "raw", "Continue the text as it is, without the chat template")->excludes(system);
  add_text(*generating, arguments, "--stop", "stop", "Stop after this string. It may be given several times")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  add_switch(*generating, arguments, "trust_remote_code", trust);
  add_text(*generating, arguments, "--without", "without", "Switch off this option of the model's generation_config")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  add_generation_options(*generating, arguments);

  add_serve(app, arguments);

  app.add_subcommand("cache", "Show the cache of graphs and kernels")
      ->callback([&arguments] { show_cache(arguments); })
      ->add_option("action", arguments.cache_action, "With clear, it empties the cache first")
      ->check(CLI::IsMember({"clear"}));

  CLI::App* precompiling =
      command("precompile", "Put a model's CUDA kernels into the cache, without a GPU", precompile, kCudaEngine);
  precompiling->add_option("--sm", arguments.architectures, "The GPUs' architectures, such as 80,90")
      ->required()
      ->delimiter(',')
      ->allow_extra_args(false);

  CLI::App* running = command("run", "Run a model once", run, kAnyEngine);
  add_inputs(running);
  running
      ->add_option("-o,--output", arguments.output,
                   "An .npz or .safetensors file for the outputs (default: print their first values)")
      ->check([](const std::string& path) {
        return formats::is_tensor_file_name(path) ? "" : "the name must end in .npz or .safetensors";
      });
  running->add_flag("--named-outputs", arguments.names_outputs,
                    "Give the outputs the model's names, such as logits, in place of output_0 and so on");

  CLI::App* inspecting =
      command("inspect", "Show a model's obstacles, inputs, sizes, costs and weights", inspect_model, kAnyTarget);
  inspecting->add_flag("--json", arguments.shows_json, "Print JSON");
  inspecting->add_option("--html", arguments.html, "Also write a page that shows the model");
  CLI::Option* ir = inspecting->add_flag("--ir", arguments.shows_ir, "Print the graph instead");
  inspecting->add_flag("--optimized", arguments.is_optimized, "With --ir: the graph after the passes")->needs(ir);
  CLI::Option* cuda =
      inspecting->add_flag("--cuda", arguments.shows_cuda, "Print the CUDA engine's steps and kernels instead")
          ->excludes(ir, inspecting->get_option("--target"));
  for (const char* name : {"--json", "--html"}) inspecting->get_option(name)->excludes(ir, cuda);

  CLI::App* timing = command("bench", "Measure a model's latency", bench, kAnyEngine);
  add_inputs(timing);
  timing->get_option("--size")->description("NAME=NUMBER,... The sizes to measure at, by the names that inspect shows");
  timing->add_option("--seconds", arguments.seconds, "How long to measure (default: 2)")
      ->check(CLI::Range(0.0, 3600.0));
  timing->add_flag("--profile", arguments.profiles, "Also show the time of each kernel");
  timing->add_option("--html", arguments.html, "Write the page that inspect does, with the times");
  timing->add_option("--trace", arguments.trace, "Write the times as a trace for Perfetto");

  CLI::App* checking =
      command("check", "Compare an engine with the reference evaluator, at many sizes", check_model, kAnyEngine);
  add_inputs(checking);
  checking
      ->add_option(
          "--examples", arguments.examples,
          "With --quantize: a file of inputs, or a folder of those, to measure the loss on (default: the inputs)")
      ->allow_extra_args(false)
      ->needs("--quantize");
  checking->add_option("--reproducer", arguments.reproducer, "An engine file for a few operations that show a fault");
  checking
      ->add_option("--gflop", arguments.gigaflops,
                   "The most arithmetic for one call, beside the example's (default: 4)")
      ->check(CLI::Range(0.0, 1e6));
}

/// If the parser was left with a subcommand or a flag that it does not know, says so and suggests the nearest one.
std::optional<std::string> misspelling_in(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  std::vector<std::string> known;
  if (chosen.empty()) {
    for (const CLI::App* subcommand : app.get_subcommands({})) known.push_back(subcommand->get_name());
  } else {
    for (const CLI::Option* option : chosen[0]->get_options()) {
      if (!option->get_lnames().empty()) known.push_back("--" + option->get_lnames()[0]);
    }
  }
  for (const std::string& argument : app.remaining(/*recurse=*/true)) {
    if (argument.starts_with("--") == chosen.empty()) continue;
    const std::string word = argument.substr(0, argument.find('='));
    return fmt::format("{} {}; did you mean {}?",
                       chosen.empty() ? "there is no subcommand" : chosen[0]->get_name() + " has no flag",
                       in_quotes(word), in_quotes(nearest_word(word, known)));
  }
  return std::nullopt;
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
    const std::optional<std::string> misspelling = error.get_exit_code() == 0 ? std::nullopt : misspelling_in(app);
    if (!misspelling) return app.exit(error) == 0 ? 0 : kWrongUsage;
    fmt::print(stderr, "lowbeam: {}\n", *misspelling);
    return kWrongUsage;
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
