#include <fmt/core.h>

#include "base/text.h"
#include "model/gpu.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/language_models.h"
#include "tools/cli/progress.h"

namespace lowbeam::cli {

void compile_model(const Arguments& arguments) {
  if (names_language_model(arguments)) hand_to_python("compile", arguments);
  const Compilation compiled = compiled_model(arguments, choose_target_for_file(arguments.options, arguments.output));
  const PrecisionNotes notes = with_progress("compiling", [&] { return compiled.write(arguments.output); });
  for (const std::string& note : notes) fmt::print(stderr, "lowbeam: note: {}\n", note);
}

void precompile(const Arguments& arguments) {
  CompileOptions options = arguments.options;
  if (options.target.empty()) options.target = "cuda";
  const Compilation compiled = compiled_model(arguments, choose_target(options, kCudaEngine));
  const size_t count =
      with_progress("compiling", [&] { return precompile_for_gpus(compiled, arguments.architectures); });
  fmt::print("Compiled {} for {}\n", counted(static_cast<int64_t>(count), "kernel"),
             join(arguments.architectures, [](int architecture) { return fmt::format("sm_{}", architecture); }));
}

}  // namespace lowbeam::cli
