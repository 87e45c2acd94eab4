#include <fmt/core.h>

#include "api/export.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/progress.h"

namespace lowbeam::cli {

void compile(const Arguments& arguments) {
  const Model model = given_model(arguments);
  const auto notes =
      with_progress("compiling", [&] { return export_model(model, arguments.output, arguments.exporting); });
  for (const std::string& note : notes) fmt::print(stderr, "lowbeam: note: {}\n", note);
}

}  // namespace lowbeam::cli
