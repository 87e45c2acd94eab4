#include "generate/decoder.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "formats/json.h"
#include "formats/json_text.h"
#include "ir/signature.h"
#include "passes/decode/positions.h"
#include "passes/raise/experts.h"
#include "passes/row_mixing.h"

namespace lowbeam::generate {
namespace {

constexpr const char* kAttachment = "generator";

bool has_form_of_decoder(const ir::Graph& graph) {
  if (graph.inputs.size() != 2 || graph.outputs.size() != 1 || !ir::written_inputs(graph).empty()) return false;
  const ir::Value tokens = graph.inputs[0];
  const ir::Value logits = graph.outputs[0];
  return tokens.dtype() == DType::kI64 && tokens.rank() == 1 && tokens.type() == graph.inputs[1].type() &&
         is_float(logits.dtype()) && logits.rank() == 2 && logits.size(0) == tokens.size(0) &&
         logits.size(1).is_constant() && logits.size(1) != 0 &&
         std::ranges::any_of(graph.nodes, &ir::Value::is<ir::CausalAttention>);
}

/// A trace follows one path, and holds only for the lengths that take it. A step's length says nothing of a sequence's.
void require_any_length(const ir::Graph& graph, int64_t context_length) {
  constexpr int64_t kMostTried = 1 << 16;
  const ir::Signature signature(graph);
  const auto require = [&](int64_t length) {
    const Tensor tokens = Tensor::filled({DType::kI64, 0}, {length});
    try {
      signature.sizes_of(std::array{tokens, tokens});
    } catch (const Error& error) {
      fail("its code takes another path for {}: {}", counted(length, "token"), error.what());
    }
  };
  for (int64_t length = 1; length < std::min(context_length, kMostTried); ++length) require(length);
  require(context_length);
}

}  // namespace

DecoderDescription DecoderDescription::of(const Model& model) {
  if (!model.attachments.contains(kAttachment)) {
    fail("this model is not a generator; make one from a language model with compile_generator");
  }
  const formats::JsonDocument document(model.attachments.at(kAttachment), "the generator's description");
  DecoderDescription description{document.root()["context_length"].integer(), {}};
  for (const auto& [name, value] : document.root()["defaults"].members())
    description.defaults.emplace(name, value.string());
  if (!has_form_of_decoder(model.graph) || description.context_length < 1) {
    fail("the generator is damaged: its graph is no decoder's, or it has no context; compile it again");
  }
  return description;
}

Model as_decoder(Model imported, const DecoderDescription& description) {
  if (const std::vector<ir::Value> written = ir::written_inputs(imported.graph); !written.empty()) {
    fail("it writes to its buffer {}, which all requests would share", in_quotes(ir::weight_name(written[0])));
  }
  if (!has_form_of_decoder(imported.graph))
    fail("it does not compute a row of logits for each token by causal attention");
  const ir::Graph graph = passes::read_positions(imported.graph);
  if (const ir::Value node = passes::find_row_mixing(graph)) {
    fail("outside attention, {} may make one token's result depend on the other tokens of a call", node.origin().str());
  }
  require_any_length(graph, description.context_length);
  imported.replace_graph(passes::raise_experts(graph));
  imported.attachments[kAttachment] = formats::JsonText::object()
                                          .set("context_length", description.context_length)
                                          .set("defaults", formats::JsonText::object(description.defaults))
                                          .str();
  return imported;
}

}  // namespace lowbeam::generate
