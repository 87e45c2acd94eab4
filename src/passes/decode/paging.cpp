#include "passes/decode/paging.h"

#include <map>

#include "ir/indexing.h"
#include "passes/prune/drop_unread_rows.h"
#include "passes/rewrite.h"

namespace lowbeam::passes {
namespace {

using ir::Array;
using ir::Expr;

Expr count_of(const std::string& name, int64_t min) { return Expr::symbol("step_" + name, {min, sym::kUnbounded}); }

/// The graph with only the first `rows` rows of its result, and without the work that the others took. Every slice of
/// that length then stands for a choice of tokens.
ir::Graph with_first_rows(const ir::Graph& graph, Expr rows) {
  ir::Builder b;
  copy_requirements(graph, b);
  ir::PerValue<Value> copies(graph);
  for (const Value node : graph.nodes) copies[node] = b.emit_from(node, copies.of(node.inputs()));
  const Value first = b.slice(b.cast(copies[graph.outputs[0]], DType::kF32), 0, 0, rows);
  return drop_unread_rows(std::move(b).finish({first}));
}

/// Layers that attend to the same keys and values share their place in a page.
class PageLayouts {
 public:
  explicit PageLayouts(const ir::Graph& graph) {
    for (const Value node : graph.nodes) {
      if (!node.is<ir::CausalAttention>() || layouts_.contains(key_of(node))) continue;
      const auto size = [&](int operand, int axis) {
        return static_cast<int>(node.input(operand).size(axis).constant_term());
      };
      page_size_ = (layouts_[key_of(node)] = {page_size_, size(1, 1), size(1, 2), size(2, 2)}).end();
    }
  }

  const ir::PageLayout& of(Value attention) const { return layouts_.at(key_of(attention)); }
  int64_t page_size() const { return page_size_; }

 private:
  static std::pair<int, int> key_of(Value attention) { return {attention.input(1).id(), attention.input(2).id()}; }

  std::map<std::pair<int, int>, ir::PageLayout> layouts_;
  int64_t page_size_ = 0;
};

}  // namespace

ir::Graph with_paged_cache(const ir::Graph& decoder, DType cache_dtype) {
  const Expr row_count = count_of("rows", 0);
  const ir::Graph graph = with_first_rows(decoder, row_count);
  const PageLayouts layouts(graph);
  ir::Builder b;
  copy_requirements(graph, b);
  ir::PerValue<Value> rebuilt(graph);
  for (const Value input : graph.inputs) rebuilt[input] = b.emit_from(input, {});
  const auto integers = [&](const char* name, const ir::Shape& shape) {
    return Array(b, b.input(name, {DType::kI64, shape}));
  };
  const Array positions(b, rebuilt[graph.inputs[1]]);
  const Array sequences = integers("sequences", positions.shape());
  const Array tables = integers("page_tables", {count_of("sequences", 1), count_of("table_length", 1)});
  const Array rows = integers("rows", {row_count});
  Value cache = b.emit(ir::Input{"cache", {cache_dtype, {count_of("pages", 1), layouts.page_size()}}, true});

  constexpr int kTokens = ir::PageLayout::kTokens;
  const Array slots = gather(tables, {sequences, positions / kTokens}) * kTokens + positions % kTokens;
  int64_t written = 0;
  for (const Value node : graph.nodes) {
    b.set_origin_like(node);
    const std::vector<Value> in = rebuilt.of(node.inputs());
    if (const auto* attention = node.as<ir::CausalAttention>()) {
      const ir::PageLayout& layout = layouts.of(node);
      if (layout.offset == written) {
        cache = b.emit(ir::WriteCache{layout}, {cache, in[1], in[2], slots});
        written = layout.end();
      }
      std::vector<Value> operands = {in[0], cache, tables, sequences, positions};
      operands.insert(operands.end(), in.begin() + 3, in.end());
      rebuilt[node] = b.emit(ir::PagedAttention{*attention, layout}, operands);
    } else if (const auto* slice = node.as<ir::Slice>(); slice != nullptr && slice->length == row_count) {
      rebuilt[node] = take({b, in[0]}, slice->axis, rows);
    } else {
      rebuilt[node] = b.emit(node.op(), in);
    }
  }
  return std::move(b).finish({rebuilt[graph.outputs[0]], cache});
}

}  // namespace lowbeam::passes
