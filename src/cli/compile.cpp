#include "api/engine.h"
#include "cli/commands.h"

namespace lowbeam::cli {

void compile(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  optimize_for_cpu(model);  // an engine file holds the imported graph, but none is written that would fail to load
  model.save(arguments.output);
}

}  // namespace lowbeam::cli
