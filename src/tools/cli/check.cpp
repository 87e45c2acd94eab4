#include <fmt/core.h>

#include "base/error.h"
#include "base/text.h"
#include "model/given_inputs.h"
#include "tools/check/checker.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/progress.h"

namespace lowbeam::cli {

void check_model(const Arguments& arguments) {
  const Target& target = choose_target(arguments.options, kAnyEngine);
  Model model = imported_model(arguments, given_weights(arguments));
  for (const std::string& path : files_of_calls(arguments.examples)) model.files.protect(path);
  model.files.refuse_as_output(arguments.reproducer);
  const std::vector<Tensor> examples = given_inputs(model, arguments);
  const Calls typical = read_calls(model, arguments.examples, {}, "examples");
  const Compilation compiled = with_options(model, arguments, target);
  compiled.model.files.refuse_as_output(arguments.reproducer);
  const check::Report report = [&] {
    Progress progress("checking");
    check::Checker checker(model, compiled, check::BackendUnderTest::engine(compiled), examples);
    for (const std::vector<Tensor>& inputs :
         checker.calls({.flops = static_cast<int64_t>(arguments.gigaflops * 1e9)})) {
      checker.check(inputs);
    }
    checker.measure_loss(typical, [&](const std::string& step) { progress.show(step); });
    return checker.report;
  }();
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
