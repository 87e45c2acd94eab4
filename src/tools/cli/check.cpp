#include <fmt/core.h>

#include "base/error.h"
#include "base/text.h"
#include "tools/check/checker.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/progress.h"

namespace lowbeam::cli {

void check_model(const Arguments& arguments) {
  const Target& target = choose_target(arguments.options, kAnyEngine);
  const Model model = imported_model(arguments, given_weights(arguments));
  model.files.refuse_as_output(arguments.reproducer);
  const std::vector<Tensor> examples = given_inputs(model, arguments);
  const check::Report report = with_progress("checking", [&] {
    const Compilation compiled = compile(model, arguments.options, target);
    check::Checker checker(model, compiled, check::BackendUnderTest::engine(compiled), examples);
    for (const std::vector<Tensor>& inputs :
         checker.calls({.flops = static_cast<int64_t>(arguments.gigaflops * 1e9)})) {
      checker.check(inputs);
    }
    return checker.report;
  });
  fmt::print("{}", report.str());
  for (const check::Finding& finding : report.findings) {
    if (arguments.reproducer.empty()) continue;
    if (!finding.reproducer) {
      fmt::print("This finding has no reproducer, so {} was not written\n", printable(arguments.reproducer));
      continue;
    }
    finding.reproducer->save(arguments.reproducer, {.keeps_example = true});
    fmt::print("Wrote {} to {}\n", counted(finding.reproducer_nodes, "operation"), printable(arguments.reproducer));
  }
  if (!report.passed())
    fail("the check failed{}", report.findings.empty() ? "" : " at " + report.findings[0].origin.str());
}

}  // namespace lowbeam::cli
