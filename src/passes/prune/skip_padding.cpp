#include "passes/prune/skip_padding.h"

#include <algorithm>

#include "ir/indexing.h"
#include "passes/match.h"
#include "passes/prune/padding.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

using ir::Array;

bool is_projection(Value node) { return node.is<ir::Linear>() || (node.is<ir::MatMul>() && node.input(1).rank() == 2); }

bool has_leading_tokens(const Padding& padding, Value node) {
  return node.rank() > 2 && padding.ignored[node] == TokenAxes{};
}

/// Whether the node is a `Quantize` or a `Dequantize` with per-token or per-tensor parameters.
bool quantizes_tokens(Value node) {
  return ir::is_quantize_or_dequantize(node.op()) && node.rank() > 2 &&
         std::ranges::all_of(node.inputs(), [&](Value operand) {
           const ir::Expr count = operand.size(0) * operand.size(1);
           return count == 1 || count == node.size(0) * node.size(1);
         });
}

ir::Op with_one_token_axis(ir::Op op) {
  if (auto* reduce = std::get_if<ir::Reduce>(&op)) {
    for (int& axis : reduce->axes) --axis;
  }
  return op;
}

/// Packing must cover most projections: its gathers cost about 1% of a layer, even if the batch has no padding.
bool is_profitable(const ir::Graph& graph, const Padding& padding) {
  int balance = 0;
  for (const Value node : graph.nodes) {
    if (!is_projection(node) || node.rank() < 3 || ir::Shape{node.size(0), node.size(1)} != padding.tokens) continue;
    balance += has_leading_tokens(padding, node) ? 1 : -1;
  }
  return balance > 0;
}

/// Rebuilds a graph in which a value is held whole, [batch, length, ...], or packed, [live tokens, ...], or both.
class Packer {
 public:
  Packer(const ir::Graph& graph, const Padding& padding)
      : graph_(graph), padding_(padding), whole_(graph), packed_(graph) {}

  ir::Graph run() && {
    copy_requirements(graph_, b_);
    copy_masks();
    find_live_tokens();
    for (const Value node : graph_.nodes) {
      if (!whole_[node]) rebuild(node);
    }
    return std::move(b_).finish(whole_.of(graph_.outputs));
  }

 private:
  /// Copies the nodes that compute the masks, and also the graph's inputs, which must keep their order.
  void copy_masks() {
    ir::PerValue<bool> is_needed(graph_);
    for (const TokenReader& reader : padding_.readers) {
      if (reader.mask) is_needed[reader.mask] = true;
    }
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      for (const Value input : node->inputs()) is_needed[input] = is_needed[input] || is_needed[*node];
    }
    for (const Value node : graph_.nodes) {
      if (is_needed[node] || node.is<ir::Input>()) whole_[node] = b_.emit_from(node, whole_.of(node.inputs()));
    }
  }

  void find_live_tokens() {
    const ir::Expr length = padding_.tokens[1];
    b_.set_origin_like(padding_.readers.back().node);
    // Keeping each sequence's first token live stops padding from being filled from another sequence, which may be NaN.
    Array is_live = arange(b_, length) == 0;
    std::vector<Value> joined;
    for (const TokenReader& reader : padding_.readers) {
      const Array is_read = tokens_read(b_, padding_, reader, reader.mask ? whole_[reader.mask] : Value());
      if (std::ranges::count(joined, is_read.value()) == 0) is_live = is_live | is_read;
      joined.push_back(is_read);
    }
    is_live = is_live.broadcast(padding_.tokens).flatten();
    const Array positions = true_positions(is_live);
    live_ = {positions / sym::max(length, 1), positions % sym::max(length, 1)};
    packed_indices_ = (is_live.cast(DType::kI64).scan(ReduceKind::kSum, 0) - 1).reshape(padding_.tokens);
  }

  void rebuild(Value node) {
    b_.set_origin_like(node);
    const bool packs_all = ir::is_elementwise(node.op()) || quantizes_tokens(node);
    const bool follows_packed =
        (packs_all || node.is<ir::Norm>() || node.is<ir::Reduce>() || node.is<ir::RoundRows>()) &&
        std::ranges::any_of(node.inputs(), [&](Value input) { return static_cast<bool>(packed_[input]); });
    const bool packs = has_leading_tokens(padding_, node) && (is_projection(node) || follows_packed);
    std::vector<Value> operands;
    for (const Value input : node.inputs()) {
      operands.push_back(packs && (packs_all || operands.empty()) ? packed(input) : whole(input));
    }
    (packs ? packed_ : whole_)[node] = b_.emit(packs ? with_one_token_axis(node.op()) : node.op(), operands);
  }

  Value whole(Value value) {
    if (!whole_[value]) whole_[value] = gather(Array(b_, packed_[value]), {packed_indices_});
    return whole_[value];
  }

  Value packed(Value value) {
    if (packed_[value]) return packed_[value];
    if (value.is<ir::RoundRows>()) return packed_[value] = b_.emit_from(value, {packed(value.input())});
    const ir::Shape shape = ir::spliced(value.shape(), 0, 2, live_[0].shape());
    if (const auto* constant = value.as<ir::Constant>()) return b_.constant(constant->value, shape);
    const Array source(b_, unbroadcast(whole_[value]));
    if (source.size(0) == 1 && source.size(1) == 1) return source.merge(0, 2).broadcast(shape);
    return packed_[value] = gather(Array(b_, whole_[value]), live_);
  }

  const ir::Graph& graph_;
  const Padding& padding_;
  ir::Builder b_;
  ir::PerValue<Value> whole_;
  ir::PerValue<Value> packed_;
  /// The sequence and the position of each live token.
  ir::Arrays live_;
  /// For each token, its index among the live tokens. Padding gets the index of the last live token before it.
  Array packed_indices_;
};

}  // namespace

ir::Graph skip_padding(const ir::Graph& graph) {
  const std::optional<Padding> padding = ir::has_control(graph) ? std::nullopt : find_padding(graph);
  return padding && is_profitable(graph, *padding) ? Packer(graph, *padding).run() : graph;
}

}  // namespace lowbeam::passes
