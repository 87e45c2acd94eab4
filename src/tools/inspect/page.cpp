// The data for the page under page/. Users' text reaches it only as JSON, and the script shows it only as text.
#include <set>

#include "base/text.h"
#include "ir/quantization.h"
#include "tools/inspect/inspection.h"

namespace lowbeam::inspect {
namespace {

#include "page_parts.inc"

using ir::Value;

/// An input, or one call of a PyTorch operator: a run of consecutive nodes that have the same origin.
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

JsonText call_json(const Call& call) {
  const auto* input = call.last.as<ir::Input>();
  return origin_json(call.last.origin())
      .set("input", input != nullptr ? JsonText(input->name) : JsonText())
      .set("type", call.last.type().str())
      .set("reads", JsonText::array(call.reads))
      .set("weights", JsonText::array(call.weights));
}

JsonText kernel_json(const KernelTiming& kernel) {
  return origin_json(kernel.origin)
      .set("name", kernel.kernel)
      .set("ms", kernel.seconds * 1e3)
      .set("covers", JsonText::array(kernel.covers, origin_json));
}

/// Escapes every `<`, so that nothing in the JSON can close the script element that holds it.
std::string for_script_element(std::string_view json) {
  std::string text;
  for (const char c : json) text += c == '<' ? "\\u003c" : std::string(1, c);
  return text;
}

}  // namespace

std::string Inspection::html(std::string_view title, std::span<const KernelTiming> profile) const {
  std::vector<KernelTiming> kernels(profile.begin(), profile.end());
  if (kernels.empty() && optimized && target == "cpu") kernels = kernels_on_cpu(graph.value(), options);
  const JsonText data = JsonText::object()
                            .set("title", title)
                            .set("summary", json())
                            .set("calls", JsonText::array(graph ? calls_of(*graph) : std::vector<Call>(), call_json))
                            .set("kernels", JsonText::array(kernels, kernel_json));
  return fmt::format(
      "{}<style>\n{}</style>\n<script type=\"application/json\" id=\"data\">{}</script>\n<script>\n{}</script>\n",
      kMarkup, kStyle, for_script_element(data.str()), kScript);
}

}  // namespace lowbeam::inspect
