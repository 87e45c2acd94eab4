#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "base/output_file.h"
#include "base/table.h"
#include "base/text.h"
#include "engine/engine.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/progress.h"
#include "tools/inspect/inspection.h"

namespace lowbeam::cli {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// The time of each call, for as many as fit in `budget` seconds, and at least three.
std::vector<double> time_calls(double budget, const auto& call) {
  std::vector<double> times;
  for (const Clock::time_point begin = Clock::now(); times.size() < 3 || seconds_since(begin) < budget;) {
    const Clock::time_point start = Clock::now();
    call();
    times.push_back(seconds_since(start));
  }
  return times;
}

std::string milliseconds(double seconds) { return fmt::format("{:.3f}", seconds * 1e3); }

std::string rate(double flops, double seconds) {
  return flops == 0 ? "" : fmt::format("{:.1f}", flops / seconds / 1e9);
}

/// Each kernel has the median of its times.
std::vector<KernelTiming> median_profile(Engine& engine, std::span<const Tensor> inputs, double budget) {
  std::vector<KernelTiming> kernels = engine.profile(inputs);
  std::vector<std::vector<double>> times(kernels.size());
  const size_t calls = time_calls(budget, [&] {
                         const std::vector<KernelTiming> call = engine.profile(inputs);
                         for (size_t i = 0; i < call.size(); ++i) times[i].push_back(call[i].seconds);
                       }).size();
  for (size_t i = 0; i < kernels.size(); ++i) {
    std::ranges::sort(times[i]);
    kernels[i].seconds = times[i][calls / 2];
  }
  return kernels;
}

void print_profile(std::vector<KernelTiming> kernels) {
  std::erase_if(kernels, [](const KernelTiming& kernel) { return kernel.seconds == 0; });  // these never ran
  double total = 0;
  for (const KernelTiming& kernel : kernels) total += kernel.seconds;
  std::ranges::stable_sort(kernels, std::greater(), &KernelTiming::seconds);

  Table rows = {{"ms", "share", "GFLOP/s", "kernel", "result", "module"}};
  for (const KernelTiming& kernel : kernels) {
    rows.push_back({milliseconds(kernel.seconds), fmt::format("{:.1f}%", 100 * kernel.seconds / total),
                    rate(kernel.flops, kernel.seconds), kernel.kernel,
                    std::string(name_of(kernel.dtype)) + bracketed(kernel.shape),
                    kernel.origin.module.empty() ? kernel.origin.line : kernel.origin.module});
  }
  fmt::print("{}", format_table("Kernels, each by its median", rows, ">>><<<"));
  for (const KernelTiming& kernel : kernels) {
    if (!kernel.fallback.empty()) fmt::print("{} fell back, as {}\n", kernel.origin.str(), kernel.fallback);
  }
}

}  // namespace

void bench(const Arguments& arguments) {
  const Clock::time_point start = Clock::now();
  Arguments dynamic = arguments;  // here the sizes are those of the calls
  dynamic.options.sizes.clear();
  const Compilation compiled = compiled_model(dynamic, choose_target(arguments.options, kAnyEngine));
  const Model& model = compiled.model;
  OutputFiles files(model.files);
  OutputFile* trace = arguments.trace.empty() ? nullptr : &files.add(arguments.trace);
  OutputFile* page = arguments.html.empty() ? nullptr : &files.add(arguments.html);
  const std::vector<Tensor> inputs = resized_inputs(model, arguments);
  Engine engine = with_progress("compiling", [&] { return Engine(compiled); });
  const double loading = seconds_since(start);

  double flops = 0;
  for (const KernelTiming& kernel : engine.profile(inputs)) flops += kernel.flops;  // also warms up
  std::vector<double> times = time_calls(arguments.seconds, [&] { engine.run(inputs); });
  std::ranges::sort(times);
  const double median = times[times.size() / 2];

  Table rows;
  for (size_t i = 0; i < inputs.size(); ++i) {
    rows.push_back({engine.signature().inputs()[i].name, inputs[i].type_str()});
  }
  fmt::print("{}", format_table("Inputs", rows, "<<"));
  fmt::print("Compiled in {} ms for {}{}\n", milliseconds(loading), engine.processor(),
             engine.gpu() ? "" : ", with " + counted(engine.threads(), "thread"));
  fmt::print("Latency: median {} ms, best {} ms, worst {} ms in {} calls{}\n", milliseconds(median),
             milliseconds(times.front()), milliseconds(times.back()), times.size(),
             flops == 0 ? "" : fmt::format("; {} GFLOP/s", rate(flops, median)));
  if (!arguments.profiles && page == nullptr && trace == nullptr) return;

  const std::vector<KernelTiming> profile = median_profile(engine, inputs, arguments.seconds);
  if (arguments.profiles) print_profile(profile);
  if (trace != nullptr) trace->write(inspect::trace_of(profile));
  if (page != nullptr) {
    page->write(inspect::Inspection::of(compiled).html(name_of_model(arguments), profile));
  }
  files.commit();
}

}  // namespace lowbeam::cli
