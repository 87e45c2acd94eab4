#include "passes/decode/token_mixing.h"

#include <algorithm>
#include <optional>
#include <span>

namespace lowbeam::passes {
namespace {

using ir::Expr;
using ir::Value;

/// How the elements of a value belong to tokens. One of its axes has a size that is a multiple of the number of tokens
/// T, and index `i` along that axis belongs to token `i / run % T`.
struct Tokens {
  int axis = 0;
  /// 0 if nothing varies along the axis, so that any length of run describes it.
  int64_t run = 0;
  /// Each element is the index of its own token in the call. That may serve only to find that token's elements.
  bool is_index = false;
};

class Prover {
 public:
  explicit Prover(const ir::Graph& graph) : graph_(graph), count_(graph.inputs[0].size(0)), tokens_(graph) {}

  Value run() {
    for (const Value node : graph_.nodes) {
      if (ir::is_control(node.op())) return node;
      const bool follows_tokens = std::ranges::any_of(node.inputs(), [&](Value x) { return tokens_[x].has_value(); });
      if (!follows_tokens && ir::is_static(ir::sizes_in(node))) continue;  // all tokens share it
      tokens_[node] = tokens_of(node);
      if (!tokens_[node]) return node;
    }
    const auto is_index = [&](Value output) { return tokens_[output].value_or(Tokens()).is_index; };
    const auto found = std::ranges::find_if(graph_.outputs, is_index);
    return found == graph_.outputs.end() ? Value() : *found;
  }

 private:
  /// The size of an axis as a multiple of T, or 0 if it is none.
  int64_t multiple_of_count(Expr size) const {
    const std::optional<Expr> quotient = sym::exact_quotient(size, count_);
    return quotient && quotient->is_constant() ? quotient->constant_term() : 0;
  }

  std::optional<Tokens> tokens_of(Value node) const {
    const ir::Shape& shape = node.shape();
    const auto varying = std::ranges::find_if_not(shape, &Expr::is_constant);
    if (varying == shape.end() || multiple_of_count(*varying) <= 0) return std::nullopt;
    if (!std::all_of(varying + 1, shape.end(), std::mem_fn(&Expr::is_constant))) return std::nullopt;
    Tokens own{static_cast<int>(varying - shape.begin())};
    if (node.is<ir::Iota>() && *varying != count_) return std::nullopt;
    if (node.inputs().empty()) return Tokens{own.axis, node.is<ir::Constant>() ? 0 : 1, node.is<ir::Iota>()};
    if (node.is<ir::Reshape>()) return reshaped(node, own.axis);
    if (!keeps_tokens_apart(node, own.axis)) return std::nullopt;

    const Value finder = token_index_of(node);
    for (const Value operand : node.inputs()) {
      const std::optional<Tokens>& given = tokens_[operand];
      if (!given) continue;
      if (given->is_index && !ir::is_view(node.op()) && operand != finder) return std::nullopt;
      if (finder && operand == node.input()) continue;  // its elements go wherever the index says
      if (own.run != 0 && given->run != 0 && own.run != given->run) return std::nullopt;
      own.run = std::max(own.run, given->run);
      own.is_index = given->is_index && ir::is_view(node.op());
    }
    // Attention tells tokens apart even if they are all alike, and a scatter's tokens are those of its base.
    if (node.is<ir::CausalAttention>() || (finder && node.is<ir::Scatter>())) own.run = 1;
    return own;
  }

  /// In row-major order, a reshape keeps the number of consecutive elements that belong to one token.
  std::optional<Tokens> reshaped(Value node, int axis) const {
    const Tokens given = tokens_[node.input()].value();
    const auto after = [](Value x, int own) {
      return sym::product(std::span(x.shape()).subspan(own + 1)).constant_term();
    };
    const int64_t elements = std::max<int64_t>(given.run, 1) * after(node.input(), given.axis);
    const int64_t row = after(node, axis);
    if (row == 0 || elements % row != 0 || multiple_of_count(node.size(axis)) % (elements / row) != 0)
      return std::nullopt;
    return Tokens{axis, elements / row, given.is_index};
  }

  /// For a gather or a scatter that indexes the token axis of its first operand, the index for that axis.
  Value token_index_of(Value node) const {
    if ((!node.is<ir::Gather>() && !node.is<ir::Scatter>()) || !tokens_[node.input()]) return {};
    const size_t index = (node.is<ir::Gather>() ? 1 : 2) + tokens_[node.input()].value().axis;
    return index < node.inputs().size() ? node.input(index) : Value();
  }

  /// Whether the node neither combines nor moves elements along its token axis. Its result has only that one axis whose
  /// size varies, which already rules out a matmul that pairs tokens with tokens.
  bool keeps_tokens_apart(Value node, int axis) const {
    const auto is_other_axis = [&](int other) { return other != axis; };
    if (ir::is_view(node.op()) && !node.is<ir::Slice>()) return true;
    if (ir::is_elementwise(node.op())) return true;
    if (const auto* slice = node.as<ir::Slice>()) return is_other_axis(slice->axis) && slice->start.is_constant();
    if (const auto* concat = node.as<ir::Concat>()) return is_other_axis(concat->axis);
    if (node.is<ir::Reduce>()) return node.input().size(axis) == node.size(axis);
    if (node.is<ir::MatMul>()) return node.input().size(-1).is_constant();
    if (node.is<ir::Linear>()) return node.input().size(-1).is_constant() && is_other_axis(node.rank() - 1);
    if (node.is<ir::CausalAttention>()) return node.size(0) == count_;
    if (node.is<ir::Gather>() || node.is<ir::Scatter>()) return indexes_own_token(node);
    if (ir::is_quantize_or_dequantize(node.op())) {
      const auto is_per_row = [&](Value x) { return x.size(axis) == 1 || x.size(axis) == node.size(axis); };
      return std::ranges::all_of(node.inputs(), is_per_row);
    }
    const bool works_on_rows = node.is<ir::Norm>() || node.is<ir::Softmax>() || node.is<ir::Scan>() ||
                               node.is<ir::ArgSort>() || node.is<ir::RotateHalf>() || node.is<ir::RoundRows>();
    return works_on_rows && node.input().size(-1).is_constant() && is_other_axis(node.rank() - 1);
  }

  /// A table that all tokens share may be read anywhere. Any other only at the reader's own token.
  bool indexes_own_token(Value node) const {
    const Value index = token_index_of(node);
    if (!index) return node.is<ir::Gather>() || !tokens_[node.inputs().back()];
    const bool is_index = tokens_[index] && tokens_[index].value().is_index;
    return is_index && std::ranges::count(node.inputs(), index) == 1 &&
           node.input().size(tokens_[node.input()].value().axis) == count_;
  }

  const ir::Graph& graph_;
  Expr count_;
  /// Nothing for a value that all tokens share.
  ir::PerValue<std::optional<Tokens>> tokens_;
};

}  // namespace

Value find_token_mixing(const ir::Graph& graph) { return Prover(graph).run(); }

}  // namespace lowbeam::passes
