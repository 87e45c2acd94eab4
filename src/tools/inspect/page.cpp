// The data for the page under page/. Users' text reaches it only as JSON, and the script shows it only as text.
#include <set>

#include "base/text.h"
#include "ir/quantization.h"
#include "tools/inspect/inspection.h"

namespace lowbeam::inspect {
namespace {

#include "page_parts.inc"

using ir::Value;

/// One call of one of PyTorch's operators, or an input: the nodes in a row that have one origin.
struct Call {
  Value last;
  std::set<size_t> reads{};
  std::vector<std::string> weights{};
};

std::vector<Call> calls_of(const ir::Graph& graph) {
  std::vector<Call> calls;
  ir::PerValue<std::optional<size_t>> home(graph);
  for (const Value node : graph.nodes) {
    if (node.is<ir::Constant>() || ir::weight_beneath(node)) continue;
    if (calls.empty() || node.is<ir::Input>() || calls.back().last.origin() != node.origin()) calls.push_back({node});
    Call& call = calls.back();
    call.last = node;
    home[node] = calls.size() - 1;
    for (const Value input : node.inputs()) {
      if (home[input] && home[input] != home[node]) call.reads.insert(*home[input]);
      if (const Value weight = ir::weight_beneath(input))
        call.weights.push_back(ir::weight_name(weight) + ": " + weight.type().str());
    }
  }
  return calls;
}

std::string call_json(const Call& call) {
  const auto* input = call.last.as<ir::Input>();
  return fmt::format(R"({{{},"input":{},"type":{},"reads":{},"weights":[{}]}})", json_members(call.last.origin()),
                     input != nullptr ? json_string(input->name) : "null", json_string(call.last.type().str()),
                     bracketed(call.reads), join(call.weights, json_string, ","));
}

std::string kernel_json(const KernelTiming& kernel) {
  return fmt::format(
      R"({{"name":{},{},"ms":{},"covers":[{}]}})", json_string(kernel.kernel), json_members(kernel.origin),
      kernel.seconds * 1e3,
      join(
          kernel.covers, [](const ir::Origin& origin) { return "{" + json_members(origin) + "}"; }, ","));
}

/// Nothing in it can then end the element that holds it.
std::string for_script_element(std::string_view json) {
  std::string text;
  for (const char c : json) text += c == '<' ? "\\u003c" : std::string(1, c);
  return text;
}

}  // namespace

std::string Inspection::html(std::string_view title, std::span<const KernelTiming> profile) const {
  const bool has_plan = graph && optimized && target == "cpu";
  const std::vector<KernelTiming> kernels = !profile.empty() ? std::vector(profile.begin(), profile.end())
                                            : has_plan       ? kernels_on_cpu(*optimized)
                                                             : std::vector<KernelTiming>();
  const std::string data =
      fmt::format(R"({{"title":{},"summary":{},"calls":[{}],"kernels":[{}]}})", json_string(title), json(),
                  graph ? join(calls_of(*graph), call_json, ",") : "", join(kernels, kernel_json, ","));
  return fmt::format(
      "{}<style>\n{}</style>\n<script type=\"application/json\" id=\"data\">{}</script>\n<script>\n{}</script>\n",
      kMarkup, kStyle, for_script_element(data), kScript);
}

}  // namespace lowbeam::inspect
