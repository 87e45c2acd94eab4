// Attention for one token at a time, to keys in a tensor or in a paged cache. See `codegen/device/split_attention.cuh`.
#include "backends/cuda/steps/attention.h"

namespace lowbeam::cuda {
namespace {

using Indices = KernelWriter::Indices;
using ir::PageLayout;

constexpr int kSplittingThreads = 256;
static_assert(PageLayout::kTokens == 32, "a page is a chunk of keys, one for each lane");

/// The two kernels of a split, and the partial results between them.
class Split {
 public:
  /// `result` is [outer..., heads, width], and each block computes all of those heads. Sinks have the shape of its
  /// rows.
  Split(Lowering& lowering, View result, Expr keys, bool masked_row_gives_zero, std::optional<View> sinks = {})
      : lowering_(lowering),
        result_(std::move(result)),
        sinks_(std::move(sinks)),
        gives_zero_(masked_row_gives_zero ? 1 : sym::equal(keys, 0)) {
    /// Enough to fill the largest GPUs.
    constexpr int kWantedBlocks = 512;
    const Expr blocks = sym::product(ir::leading(result_.shape, 2));
    splits_ = sym::max(
        sym::min(sym::ceil_div(keys, kSplittingThreads), sym::floor_div(kWantedBlocks, sym::max(blocks, 1))), 1);
    const Expr is_needed = sym::both(lowering.condition(), sym::less(1, splits_));
    partials_ = lowering.temporary(
        {DType::kF32, ir::joined(ir::leading(result_.shape, 1), {splits_, result_.shape.back() + 2})}, is_needed);
  }

  /// Starts the first kernel, and returns the block's indices into the outer axes.
  Indices begin(KernelWriter& out) const {
    out.favour_latency();
    Indices outer = out.each_team(ir::joined(ir::leading(result_.shape, 2), {splits_}), kSplittingThreads);
    out.line("const i64 split = {}, splits = {};", outer.back(), out.size(splits_));
    outer.pop_back();
    out.line("const auto finish = [&](int head, int column, Partial partial) {{");
    Indices row = outer;
    row.emplace_back("head");
    out.line("if (splits == 1) {{");
    write_result(out, row, "column");
    out.line("}} else {{");
    row.emplace_back("split");
    out.line("store_partial<{}>({}, column, partial);", width(), out.writing(partials_, row));
    out.line("}}");
    out.line("}};");
    return outer;
  }

  /// The kernel must have declared `chunk_at`, `begin`, `end` and `score_of`.
  void finish(KernelWriter out, const View& queries, const Indices& outer, int pack, plan::StepInfo info) const {
    out.line("attend_to_split<{}, {}, {}, {}>({}, chunk_at, begin, end, split, splits, score_of, finish);",
             queries.shape.end()[-2].str(), queries.shape.back().str(), width(), pack,
             out.matrix(queries, out.reading(queries, outer)));
    add_kernel(lowering_, std::move(out), info);
    info.kernel += "_merge", info.flops = 0;
    lowering_.only_if(sym::less(1, splits_), [&] { add_kernel(lowering_, merging_kernel(), info); });
  }

 private:
  int64_t width() const { return result_.shape.back().constant_term(); }

  KernelWriter merging_kernel() const {
    KernelWriter out(lowering_, "split_attention.cuh");
    Indices row = out.each_thread(result_.shape);
    const std::string column = row.back();
    row.pop_back();
    out.line("const auto parts = [&, first = {}](i64 i) {{ return first + i * {}; }};", out.reading(partials_, row),
             width() + 2);
    out.line("Partial partial = merge_partials<{}>(parts, {}, {});", width(), out.size(splits_), column);
    write_result(out, row, column);
    return out;
  }

  void write_result(KernelWriter& out, Indices row, const std::string& column) const {
    if (sinks_) out.line("partial = partial.with_sink(to_compute(*{}));", out.reading(*sinks_, row));
    row.push_back(column);
    out.line("*{} = to_storage<{}>(partial.result({}));", out.writing(result_, row), type_name(result_.dtype),
             out.size(gives_zero_));
  }

  Lowering& lowering_;
  View result_;
  std::optional<View> sinks_;
  Expr gives_zero_;
  Expr splits_;
  View partials_;
};

/// How many of the query heads that share their keys a block computes. More would run out of shared memory.
int64_t heads_of_block(int64_t sharing) {
  int64_t heads = 4;
  while (sharing % heads != 0) --heads;
  return heads;
}

/// Splits an axis into outer parts and inner ones of this length.
View in_parts(View view, int axis, int64_t length) {
  view.shape = ir::spliced(view.shape, axis, 1, {sym::floor_div(view.shape[axis], length), length});
  view.strides = ir::spliced(view.strides, axis, 1, {view.strides[axis] * length, view.strides[axis]});
  return view;
}

/// Declares `name`, an element of `view` that must be less than `limit`, and ends the kernel if it is not.
void read_index(KernelWriter& out, std::string_view name, const View& view, const std::string& token, Expr limit) {
  out.line("i64 {} = *{};", name, out.reading(view, {token}));
  out.line("if (!normalize_index({}, {}, false, {})) return;", name, out.size(limit), out.fault(limit));
}

/// Where in a page the values of a head begin. Its keys follow.
std::string start_of_head(const PageLayout& layout, const std::string& head) {
  return fmt::format("{} + {} * {}", layout.offset, head, layout.head_size());
}

}  // namespace

void lower_one_query(Lowering& lowering, const plan::Task& task) {
  const ir::Value node = task.headline();
  const ir::Attention& op = *node.as<ir::Attention>();
  const std::vector<View> views = attention_views(task);
  const auto only_row = [](const View& view) { return view.sliced({view.rank() - 2, 0, 1}); };
  const Expr keys = op.causal ? sym::min(node.input(1).size(-2), 1) : node.input(1).size(-2);
  const Split split(lowering, only_row(views[0]), keys, op.masked_row_gives_zero);

  KernelWriter out(lowering, "split_attention.cuh");
  const Indices head = split.begin(out);
  declare_mask(out, op, views, head);
  out.line("const auto score_of = [&](i64 key, f32 dot) {{ return masked(0, key, dot * {}); }};",
           literal({DType::kF32, op.scale}));
  out.line("const auto keys = {};", out.matrix(views[2], out.reading(views[2], head)));
  out.line("const auto values = {};", out.matrix(views[3], out.reading(views[3], head)));
  out.line(
      "const auto chunk_at = [&](i64 i) {{ return Chunk<{}>{{keys.from_row(32 * i), values.from_row(32 * i)}}; }};",
      type_name(node.dtype()));
  out.line("const i64 begin = 0, end = {};", out.size(keys));
  const int pack = has_aligned_rows(views[2]) ? static_cast<int>(16 / size_of(node.dtype())) : 1;
  split.finish(std::move(out), only_row(views[1]), head, pack, plan::StepInfo::of(task, attention_flops(node)));
}

void lower_paged_attention(Lowering& lowering, const plan::Task& task) {
  const ir::Value node = task.headline();
  const auto& [op, layout] = *node.as<ir::PagedAttention>();
  const auto operand = [&](int index) { return task.view_of(node.input(index)); };
  const View cache = operand(1).has_dense_rows() ? operand(1) : lowering.dense_copy(node.input(1), operand(1));
  const View tables = operand(2);
  const int64_t sharing = node.size(1).constant_term() / layout.heads;
  const int64_t heads = heads_of_block(sharing);
  std::optional<View> sinks;
  if (node.inputs().size() > 5) {
    sinks = in_parts(operand(5), 0, heads);
    sinks->strides.insert(sinks->strides.begin(), 0);  // every token has the same
  }
  const Expr capacity = tables.shape[1] * PageLayout::kTokens;
  const int span = op.window == 0 || op.chunk == 0 ? op.window + op.chunk : std::min(op.window, op.chunk);
  const Split split(lowering, in_parts(task.result, 1, heads), span == 0 ? capacity : sym::min(capacity, span), false,
                    sinks);

  KernelWriter out(lowering, "split_attention.cuh");
  const Indices block = split.begin(out);
  read_index(out, "sequence", operand(3), block[0], tables.shape[0]);
  read_index(out, "token", operand(4), block[0], capacity);
  out.line("i64 begin = 0, end = token + 1;");
  if (op.window != 0) out.line("begin = op_max(begin, end - {});", op.window);
  if (op.chunk != 0) out.line("begin = op_max(begin, token - token % {});", op.chunk);
  std::string score = "dot * " + literal({DType::kF32, op.scale});
  if (op.soft_cap != 0) score = fmt::format("tanh({0} / {1}) * {1}", score, literal({DType::kF32, op.soft_cap}));
  out.line("const auto score_of = [](i64 key, f32 dot) {{ return {}; }};", score);

  out.line("const auto chunk_at = [&](i64 i) -> Chunk<{}> {{", type_name(cache.dtype));
  out.line("i64 page = *{};", out.reading(tables, {"sequence", "i"}));
  out.line("if (!normalize_index(page, {}, false, {})) return {{}};", out.size(cache.shape[0]),
           out.fault(cache.shape[0]));
  out.line("const auto values = {} + {};", out.reading(cache, {"page"}),
           start_of_head(layout, fmt::format("({} / {})", block[1], sharing / heads)));
  out.line("return {{{{values + 32 * {0}, 1, 32}}, {{values, {0}, 1}}}};", layout.value_depth);
  out.line("}};");
  split.finish(std::move(out), in_parts(operand(0), 1, heads), block, 1, plan::StepInfo::of(task));
}

// The result already holds the cache.
void lower_write_cache(Lowering& lowering, const plan::Task& task) {
  const ir::Value node = task.headline();
  const PageLayout& layout = node.as<ir::WriteCache>()->layout;
  const View& keys = task.view_of(node.input(1));
  const View& values = task.view_of(node.input(2));

  KernelWriter out(lowering, "indexing.cuh");
  const Indices at =
      out.each_thread(ir::Shape{keys.shape[0], layout.heads, std::max(layout.depth, layout.value_depth)});
  read_index(out, "slot", task.view_of(node.input(3)), at[0], node.size(0) * PageLayout::kTokens);
  out.line("const auto head = {} + {};", out.writing(task.result, {"slot / 32"}), start_of_head(layout, at[1]));
  const auto write = [&](const View& from, const std::string& place) {
    out.line("if ({} < {}) head[{}] = to_storage<{}>(to_compute(*{}));", at[2], from.shape[2].str(), place,
             type_name(node.dtype()), out.reading(from, at));
  };
  write(values, fmt::format("slot % 32 * {} + {}", layout.value_depth, at[2]));
  write(keys, fmt::format("({} + {}) * 32 + slot % 32", layout.value_depth, at[2]));
  add_kernel(lowering, std::move(out), plan::StepInfo::of(task));
}

}  // namespace lowbeam::cuda
