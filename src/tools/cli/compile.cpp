#include <fmt/core.h>

#include "base/text.h"
#include "engine/export.h"
#include "engine/gpu.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/progress.h"

namespace lowbeam::cli {

void compile(const Arguments& arguments) {
  const Model model = given_model(arguments);
  ExportOptions options = arguments.exporting;
  options.memory_limit = arguments.device.memory_limit;
  const auto notes = with_progress("compiling", [&] { return export_model(model, arguments.output, options); });
  for (const std::string& note : notes) fmt::print(stderr, "lowbeam: note: {}\n", note);
}

void precompile(const Arguments& arguments) {
  const Model model = given_model(arguments);
  const size_t count = with_progress("compiling", [&] { return precompile_for_gpus(model, arguments.architectures); });
  fmt::print("Compiled {} for {}\n", counted(static_cast<int64_t>(count), "kernel"),
             join(arguments.architectures, [](int architecture) { return fmt::format("sm_{}", architecture); }));
}

}  // namespace lowbeam::cli
