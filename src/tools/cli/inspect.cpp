#include <fmt/core.h>

#include "base/output_file.h"
#include "engine/gpu.h"
#include "ir/text.h"
#include "model/dry_run.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/inspect/inspection.h"

namespace lowbeam::cli {

void inspect_model(const Arguments& arguments) {
  if (arguments.shows_cuda || arguments.shows_ir) {
    const Model model = given_model(arguments);
    fmt::print("{}", arguments.shows_cuda ? describe_gpu_plan(model)
                                          : ir::print(arguments.is_optimized ? optimize_for_cpu(model) : model.graph));
    return;
  }
  inspect::Inspection inspection;
  std::string refusal;
  const GivenWeights weights = given_weights(arguments);
  InputFiles files = weights.files;
  try {
    const Model model = given_model(arguments, weights);
    files = model.files;
    inspection = inspect::Inspection::of(model, arguments.target);
  } catch (const ir::Obstructed& error) {
    inspection = inspect::Inspection::of(error, arguments.target);
    refusal = error.what();
  }
  if (!arguments.html.empty()) write_file(arguments.html, inspection.html(name_of_model(arguments)), files);
  fmt::print("{}", arguments.shows_json ? inspection.json().str() + "\n" : inspection.text());
  if (!refusal.empty()) throw Error(refusal);
  if (!inspection.obstacles.empty()) fail("the model cannot be compiled for {}", arguments.target);
}

}  // namespace lowbeam::cli
