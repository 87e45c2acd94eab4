#include "passes/prune/padding.h"

#include <algorithm>

#include "passes/match.h"
#include "passes/prune/trace_axis.h"

namespace lowbeam::passes {
namespace {

using ir::Array;
using ir::Value;

/// Whether a value depends on a graph input, and whether it depends on a matmul or an attention.
struct Sources {
  bool input = false;
  bool matmul = false;
};

ir::PerValue<Sources> find_sources(const ir::Graph& graph) {
  ir::PerValue<Sources> sources(graph);
  for (const Value node : graph.nodes) {
    Sources& own = sources[node];
    own = {node.is<ir::Input>(), node.is<ir::MatMul>() || node.is<ir::Linear>() || node.is<ir::Attention>()};
    for (const Value input : node.inputs()) {
      own = {own.input || sources[input].input, own.matmul || sources[input].matmul};
    }
  }
  return sources;
}

class PaddingFinder {
 public:
  explicit PaddingFinder(const ir::Graph& graph)
      : graph_(graph),
        sources_(find_sources(graph)),
        is_read_(graph),
        padding_{{}, {}, decltype(Padding::ignored)(graph)} {}

  std::optional<Padding> run() && {
    const auto first = std::ranges::find_if(graph_.nodes, [this](Value node) { return masks_keys(node); });
    if (first == graph_.nodes.end()) return std::nullopt;
    padding_.tokens = {first->size(0), first->input(1).size(-2)};
    for (const Value output : graph_.outputs) read(output, std::nullopt);
    std::for_each(graph_.nodes.rbegin(), graph_.nodes.rend(), [this](Value node) { visit(node); });
    return std::move(padding_);
  }

 private:
  using Ignored = std::optional<TokenAxes>;

  bool is_mask(Value value) const { return sources_[value].input && !sources_[value].matmul; }

  bool masks_keys(Value node) const {
    const auto* attention = node.as<ir::Attention>();
    if (attention == nullptr || attention->causal || node.rank() < 3 || node.inputs().size() < 4) return false;
    return is_mask(node.input(3)) &&
           (node.input(3).dtype() != DType::kBool || attention->hidden_score <= ir::Attention::kHiddenBelow);
  }

  bool has_tokens(Value value, TokenAxes axes) const {
    return value.rank() > axes.token && ir::Shape{value.size(axes.batch), value.size(axes.token)} == padding_.tokens;
  }

  /// Returns the mask if this operand of a multiplication has one number per token, and null otherwise.
  Value token_mask(Value operand) const {
    const Value mask = unbroadcast(operand);
    const bool is_per_token = has_tokens(mask, {}) && sym::product(ir::trailing(mask.shape(), mask.rank() - 2)) == 1;
    return is_per_token && is_mask(mask) ? mask : Value();
  }

  void read(Value value, Ignored ignored) {
    padding_.ignored[value] = !is_read_[value] || padding_.ignored[value] == ignored ? ignored : std::nullopt;
    is_read_[value] = true;
  }

  /// If the node's own padding is ignored, so is the padding of each operand that it processes token by token.
  std::vector<Ignored> inherited(Value node) const {
    std::vector<Ignored> operands(node.inputs().size());
    const Ignored own = padding_.ignored[node];
    // Integer padding is kept as it is, because a substituted value might become a divisor.
    const bool rounds_to_bytes = is_byte(node.dtype()) && (node.is<ir::Quantize>() || node.is<ir::Cast>());
    if (!own || (!is_float(node.dtype()) && !rounds_to_bytes)) return operands;
    const std::optional<OperandAxes> batch = trace_axis(node, own->batch);
    const std::optional<OperandAxes> token = trace_axis(node, own->token);
    for (size_t i = 0; batch && token && i < operands.size(); ++i) {
      if ((*batch)[i] && (*token)[i]) operands[i] = TokenAxes{*(*batch)[i], *(*token)[i]};
    }
    return operands;
  }

  void visit(Value node) {
    std::vector<Ignored> operands = inherited(node);
    if (masks_keys(node) && has_tokens(node.input(1), {0, node.rank() - 2})) {
      padding_.readers.push_back({node, unbroadcast(node.input(3))});
      operands[1] = operands[2] = TokenAxes{0, node.rank() - 2};
    } else if (const auto* slice = node.as<ir::Slice>();
               slice != nullptr && slice->axis == 1 && has_tokens(node.input(), {}) && sources_[node].matmul) {
      padding_.readers.push_back({node, {}});
      operands[0] = TokenAxes{};
    } else if (node.is(BinaryKind::kMul) && !padding_.ignored[node] && sources_[node].matmul) {
      for (const int side : {0, 1}) {
        const Value mask = token_mask(node.input(side));
        if (!mask) continue;
        padding_.readers.push_back({node, mask});
        operands[1 - side] = TokenAxes{};
      }
    }
    for (size_t i = 0; i < operands.size(); ++i) read(node.input(i), operands[i]);
  }

  const ir::Graph& graph_;
  ir::PerValue<Sources> sources_;
  ir::PerValue<bool> is_read_;
  Padding padding_;
};

/// A fully masked row attends to all keys uniformly, and so reads them. But it reads none if all its scores are minus
/// infinity and it gives zeros, as the rows of a decoder's left padding do.
Array keys_seen(const ir::Attention& attention, Array mask) {
  const Array rows = mask.merge(1, mask.rank() - 2);
  const bool is_bool = mask.dtype() == DType::kBool;
  const Array is_visible = is_bool ? rows : ~(rows.widened() <= ir::Attention::kHiddenBelow);
  Array is_uniform = ~is_visible.max({2});
  if (attention.masked_row_gives_zero) {
    const Array has_finite_score = is_bool ? is_uniform.filled(attention.hidden_score != -ir::kInfinity ? 1 : 0)
                                           : (rows != -ir::kInfinity).max({2});
    is_uniform = is_uniform & has_finite_score;
  }
  return (is_visible | is_uniform).max({1}).squeeze({1});
}

}  // namespace

std::optional<Padding> find_padding(const ir::Graph& graph) { return PaddingFinder(graph).run(); }

Array tokens_read(ir::Builder& b, const Padding& padding, const TokenReader& reader, Value mask) {
  if (const auto* attention = reader.node.as<ir::Attention>()) return keys_seen(*attention, {b, mask});
  if (mask) return Array(b, mask).reshape(padding.tokens) != 0;
  const ir::Slice& slice = *reader.node.as<ir::Slice>();
  const Array position = arange(b, padding.tokens[1]);
  return (position >= slice.start) & (position < slice.start + slice.length * slice.step);
}

}  // namespace lowbeam::passes
