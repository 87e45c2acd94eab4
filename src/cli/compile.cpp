#include <fmt/core.h>

#include "api/export.h"
#include "cli/commands.h"

namespace lowbeam::cli {

void compile(const Arguments& arguments) {
  for (const std::string& note : export_model(Model::load(arguments.model), arguments.output, arguments.exporting)) {
    fmt::print(stderr, "lowbeam: note: {}\n", note);
  }
}

}  // namespace lowbeam::cli
