#include <fmt/core.h>

#include "base/output_file.h"
#include "ir/text.h"
#include "model/gpu.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/inspect/inspection.h"

namespace lowbeam::cli {

void inspect_model(const Arguments& arguments) {
  CompileOptions options = arguments.options;
  if (arguments.shows_cuda) options.target = "cuda";
  const Target& target = choose_target(options);
  if (arguments.shows_cuda || arguments.shows_ir) {
    const Compilation compiled = compiled_model(arguments, target);
    fmt::print("{}", arguments.shows_cuda
                         ? describe_gpu_plan(compiled)
                         : ir::print(arguments.is_optimized ? compiled.optimized() : compiled.model.graph));
    return;
  }
  inspect::Inspection inspection;
  std::string refusal;
  const GivenWeights weights = given_weights(arguments);
  InputFiles files = weights.files;
  try {
    const Model model = imported_model(arguments, weights);
    files = model.files;
    inspection = inspect::Inspection::of(compile(model, options, target));
  } catch (const ir::Obstructed& error) {
    inspection = inspect::Inspection::of(error, options);
    refusal = error.what();
  }
  if (!arguments.html.empty()) write_file(arguments.html, inspection.html(name_of_model(arguments)), files);
  fmt::print("{}", arguments.shows_json ? inspection.json().str() + "\n" : inspection.text());
  if (!refusal.empty()) throw Error(refusal);
  if (!inspection.obstacles.empty()) fail("the model cannot be compiled for {}", target.name);
}

}  // namespace lowbeam::cli
