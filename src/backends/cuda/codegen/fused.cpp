// Generates the kernel for a stage and its producers, each of which is elementwise nodes, norms, softmax, rotate-half,
// a reduction, or just a copy.
//
// Each node becomes an expression of the column index. Each statistic of a row (a maximum, a sum) takes one pass over
// the row, and so does the result. A pass recomputes every expression that it needs. Values that the passes share stay
// in registers, or are loaded again from L1.
#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "backends/cuda/codegen/kernel.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam::cuda {
namespace {

using ir::Value;

bool needs_statistics(Value node) { return node.is<ir::Norm>() || node.is<ir::Softmax>() || node.is<ir::Reduce>(); }

/// A stage's views, with their axes merged where possible. At least one axis remains.
struct Layout {
  const Stage* stage;
  /// The result, and then the operands.
  std::vector<View> views;

  bool is_in_memory(size_t slot) const {
    return slot == 0 ? stage->is_stored : stage->producer_of(views[slot]) == nullptr;
  }
};

/// The root's layout comes last.
std::vector<Layout> layouts_of(const Stage& root) {
  std::vector<Layout> layouts;
  for (const Stage* stage : root.flattened()) {
    std::vector<View>& views = layouts.emplace_back(Layout{stage, {stage->task.result}}).views;
    for (const auto& [value, view] : stage->task.operands) views.push_back(view);
    const bool keeps_rows = !root.producers.empty() || root.task.group.works_on_rows();
    if (stage->rolled_axis < 0) plan::merge_axes(views, keeps_rows ? 1 : 0);
    for (View& view : views) {
      if (view.rank() == 0) view = {view.buffer, view.dtype, {1}, {0}, view.offset};
    }
  }
  return layouts;
}

std::vector<View> views_in_memory(std::span<const Layout> layouts) {
  std::vector<View> views;
  for (const Layout& layout : layouts) {
    for (size_t slot = 0; slot < layout.views.size(); ++slot) {
      if (layout.is_in_memory(slot)) views.push_back(layout.views[slot]);
    }
  }
  return views;
}

std::vector<Value> members_of(std::span<const Layout> layouts) {
  std::vector<Value> members;
  for (const Layout& layout : layouts) std::ranges::copy(layout.stage->task.group.members, std::back_inserter(members));
  return members;
}

/// How a kernel divides the work among threads. Each thread moves packs of `width` elements.
struct Variant {
  int width;
  /// The number of threads for each row, or 0 if no row has statistics and each thread handles a single pack.
  int team;
};

class FusedWriter {
 public:
  FusedWriter(Lowering& lowering, std::span<const Layout> layouts, Variant variant)
      : out_(lowering, "teams.cuh"),
        layouts_(layouts),
        members_(members_of(layouts)),
        variant_(variant),
        columns_(layouts.back().views.back().shape.back()) {}

  Kernel write(std::string_view name) && {
    const Layout& root = layouts_.back();
    ir::Shape shape = ir::leading(root.views[0].shape, 1);
    if (variant_.team == 0) shape.push_back(sym::floor_div(columns_, variant_.width));
    KernelWriter::Indices row = variant_.team == 0 ? out_.each_thread(shape) : out_.each_team(shape, variant_.team);
    if (variant_.team == 0) {
      out_.line("const i64 column = {} * {};", row.back(), variant_.width);
      row.pop_back();
    }
    locate_rows(root, row);
    for (const Layout& layout : layouts_) {
      for (const Value member : layout.stage->task.group.members) write_statistics({&layout, member});
    }
    if (variant_.team != 0) out_.line("if (!is_live) return;");
    write_results();
    return std::move(out_).finish(name);
  }

 private:
  /// The position of an element in a row, as expressions for the first column of its pack and for its lane in the pack.
  struct Position {
    std::string column = "column";
    std::string lane = "lane";

    auto operator<=>(const Position&) const = default;
  };

  /// A value as one stage sees it. Another may read it at other rows.
  struct Term {
    const Layout* layout;
    Value node;

    Term input(size_t index = 0) const { return {layout, node.input(index)}; }
  };

  static Term result_of(const Layout& layout) { return {&layout, layout.stage->task.headline()}; }

  const Layout& producer_of(const Layout& layout, size_t slot) const {
    return *std::ranges::find(layouts_, layout.stage->producer_of(layout.views[slot]), &Layout::stage);
  }

  /// Declares a pointer into each view that is in memory, and finds the row of each producer that this row reads.
  void locate_rows(const Layout& layout, KernelWriter::Indices row) {
    if (layout.is_in_memory(0)) rows_[{&layout, 0}] = out_.writing(layout.views[0], row);
    if (const int axis = layout.stage->rolled_axis; axis >= 0) {
      row[axis] = fmt::format("rolled({}, {}, {})", row[axis], out_.size(layout.stage->shift),
                              out_.size(layout.views[0].shape[axis]));
    }
    for (size_t slot = 1; slot < layout.views.size(); ++slot) {
      const View& view = layout.views[slot];
      if (layout.is_in_memory(slot)) {
        rows_[{&layout, slot}] = out_.reading(view, row);
        continue;
      }
      const auto in_rows = [&](Expr elements) { return sym::exact_quotient(elements, columns_).value(); };
      std::vector<Expr> strides = ir::leading(view.strides, 1);
      std::ranges::transform(strides, strides.begin(), in_rows);
      const std::string number = out_.size(in_rows(view.offset)) + " + " + out_.offset(strides, row);
      const Layout& producer = producer_of(layout, slot);
      locate_rows(producer, out_.unravel(number, ir::leading(producer.views[0].shape, 1)));
    }
  }

  std::string statistic(Value node, std::string_view stem) const {
    return fmt::format("{}{}", stem, std::ranges::find(members_, node) - members_.begin());
  }

  /// Whether a thread or the team may add so many terms that their rounding errors would build up.
  bool has_long_sums() const {
    constexpr int64_t kMaxPerThread = 32;
    constexpr int64_t kMaxPerTeam = 4096;
    return columns_.range().max > std::min(kMaxPerThread * variant_.team, kMaxPerTeam);
  }

  void write_statistics(Term member) {
    const Value node = member.node;
    const std::string_view real = type_name(compute_type(node.dtype()));
    const auto total = [&](std::string_view stem, ReduceKind kind, const std::string& term) {
      std::string name = statistic(node, stem);
      out_.line("auto {} = to_compute({});", name, literal(identity_element(kind, compute_type(node.dtype()))));
      const bool compensates = kind == ReduceKind::kSum && is_float(node.dtype()) && has_long_sums();
      if (compensates) out_.line("{} {}_excess = 0;", real, name);
      write_pass({member.input()}, [&](const std::vector<std::string>& x) {
        out_.line("const auto x = to_compute({});", x[0]);
        if (compensates) {
          out_.line("add_compensated({0}, {0}_excess, {1});", name, term);
        } else {
          out_.line("{0} = by_{1}()({0}, {2});", name, name_of(kind), term);
        }
      });
      // The last digit of a mean matters when the variance is small. A softmax's sum is not worth slow doubles.
      const bool in_double = compensates && !node.is<ir::Softmax>();
      const std::string partial = in_double ? fmt::format("static_cast<double>({0}) - {0}_excess", name) : name;
      out_.line("{} = team_all_reduce<{}>({}, by_{}());", name, variant_.team, partial, name_of(kind));
      return name;
    };
    if (const auto* reduce = node.as<ir::Reduce>()) total("total", reduce->kind, "x");
    if (node.is<ir::Softmax>()) {
      const std::string row_max = total("shift", ReduceKind::kMax, "x");
      out_.line("{0} = 1 / {0};", total("scale", ReduceKind::kSum, "exp(x - " + row_max + ")"));
    }
    if (const auto* norm = node.as<ir::Norm>()) {
      const std::string count = fmt::format("static_cast<{}>({})", real, out_.size(columns_));
      if (norm->centered) out_.line("{} /= {};", total("shift", ReduceKind::kSum, "x"), count);
      const std::string centered = norm->centered ? "(x - " + statistic(node, "shift") + ")" : "x";
      out_.line("{0} = rsqrt({0} / {1} + {2});", total("scale", ReduceKind::kSum, centered + " * " + centered), count,
                literal({compute_type(node.dtype()), norm->epsilon}));
    }
  }

  void write_results() {
    std::vector<Term> results;
    std::vector<std::string> stores;
    for (const Layout& layout : layouts_) {
      if (!layout.is_in_memory(0)) continue;
      const View& view = layout.views[0];
      const std::string& row = rows_.at({&layout, 0});
      if (!layout.stage->task.group.members.empty() && result_of(layout).node.is<ir::Reduce>()) {
        out_.line("if (threadIdx.x % {} == 0) *{} = to_storage<{}>({});", variant_.team, row, type_name(view.dtype),
                  statistic(result_of(layout).node, "total"));
        continue;
      }
      out_.line("Pack<{}, {}> result{};", type_name(view.dtype), variant_.width, results.size());
      stores.push_back(fmt::format("store({} + {}, result{});", row, out_.offset({&view.strides.back(), 1}, {"column"}),
                                   results.size()));
      results.push_back(result_of(layout));
    }
    const auto keep = [&](const std::vector<std::string>& x) {
      for (size_t i = 0; i < x.size(); ++i) out_.line("result{}.at[lane] = {};", i, x[i]);
    };
    if (!results.empty()) write_pass(results, keep, stores);
  }

  /// Emits one pass over the row. `consume` emits the code for an element of each term, and `after` follows each pack.
  void write_pass(const std::vector<Term>& terms, FunctionRef<void(const std::vector<std::string>&)> consume,
                  std::span<const std::string> after = {}) {
    pack_lines_.clear(), lane_lines_.clear(), packs_.clear(), elements_.clear();
    std::vector<std::string> x(terms.size());
    std::ranges::transform(terms, x.begin(), [&](Term term) { return element(term, {}); });
    if (variant_.team != 0) open_row_loop();
    for (const std::string& text : pack_lines_) out_.line("{}", text);
    out_.line("#pragma unroll");
    out_.line("for (int lane = 0; lane < {}; ++lane) {{", variant_.width);
    for (const std::string& text : lane_lines_) out_.line("{}", text);
    consume(x);
    out_.line("}}");
    for (const std::string& text : after) out_.line("{}", text);
    if (variant_.team != 0) out_.line("}}");
  }

  void open_row_loop() {
    constexpr int kMaxUnrolled = 4;
    const int team_columns = variant_.team * variant_.width;
    const Expr iterations = sym::ceil_div(columns_, team_columns);
    out_.line("#pragma unroll{}", !iterations.is_constant() || iterations.constant_term() > kMaxUnrolled ? " 2" : "");
    out_.line("for (i64 iteration = 0; iteration < {}; ++iteration) {{", out_.size(iterations));
    out_.line("const i64 column = iteration * {} + threadIdx.x % {} * {};", team_columns, variant_.team,
              variant_.width);
    if (sym::mod(columns_, team_columns) != 0) out_.line("if (column >= {}) break;", out_.size(columns_));
  }

  /// Returns a variable that holds the element in its own dtype, so that it is rounded exactly where the graph says.
  std::string element(Term term, const Position& position) {
    const auto& [layout, node] = term;
    const std::tuple key(layout, node.id(), position);
    if (const auto known = elements_.find(key); known != elements_.end()) return known->second;
    const auto& operands = layout->stage->task.operands;
    const size_t slot = std::ranges::find(operands, node, &std::pair<Value, View>::first) - operands.begin() + 1;
    if (slot <= operands.size() && !layout->is_in_memory(slot))
      return element(result_of(producer_of(*layout, slot)), position);
    const std::string formula =
        slot <= operands.size() ? loaded(rows_.at({layout, slot}), layout->views[slot].strides.back(), position)
        : node.is<ir::Bitcast>()
            ? fmt::format("from_bits<{}>({})", type_name(node.dtype()), element(term.input(), position))
            : fmt::format("to_storage<{}>({})", type_name(node.dtype()), computed(term, position));
    const std::string name = fmt::format("v{}", elements_.size());
    lane_lines_.push_back(fmt::format("const auto {} = {};", name, formula));
    return elements_[key] = name;
  }

  std::string loaded(const std::string& row, Expr stride, const Position& position) {
    if (stride != 1) {
      return fmt::format("{}[{}]", row,
                         out_.offset({&stride, 1}, {"(" + position.column + " + " + position.lane + ")"}));
    }
    const auto [pack, is_new] = packs_.try_emplace({row, position.column}, fmt::format("pack{}", packs_.size()));
    if (is_new) {
      pack_lines_.push_back(
          fmt::format("const auto {} = load<{}>({} + {});", pack->second, variant_.width, row, position.column));
    }
    return fmt::format("{}.at[{}]", pack->second, position.lane);
  }

  std::string computed(Term term, const Position& position) {
    const Value node = term.node;
    if (node.is<ir::Iota>()) return position.column + " + " + position.lane;
    if (const auto* size = node.as<ir::SizeValue>()) return out_.size(size->size);
    if (const auto* rotate = node.as<ir::RotateHalf>()) return rotated(term.input(), rotate->span, position);

    std::vector<std::string> in(node.inputs().size());
    for (size_t i = 0; i < in.size(); ++i) in[i] = "to_compute(" + element(term.input(i), position) + ")";
    if (node.is<ir::Cast>()) return in[0];
    if (node.is<ir::Select>()) return fmt::format("{} ? {} : {}", in[0], in[1], in[2]);
    if (node.is<ir::Softmax>()) {
      return fmt::format("exp({} - {}) * {}", in[0], statistic(node, "shift"), statistic(node, "scale"));
    }
    if (const auto* norm = node.as<ir::Norm>()) {
      const std::string x = norm->centered ? fmt::format("({} - {})", in[0], statistic(node, "shift")) : in[0];
      return x + " * " + statistic(node, "scale");
    }
    if (!ir::is_elementwise(node.op())) bug("{} cannot be part of a fused kernel", ir::name_of(node.op()));
    const bool divides = is_integer(node.dtype()) && (node.is(BinaryKind::kDiv) || node.is(BinaryKind::kRem));
    if (divides && node.input(1).number().value_or(0) == 0) {
      lane_lines_.push_back(fmt::format("if ({} == 0) {}->has_happened = 1;", in[1], out_.fault()));
    }
    const bool has_tanh = node.is<ir::Gelu>() && node.as<ir::Gelu>()->tanh_approximation;
    if (node.is<ir::Gelu>() && !has_tanh && is_half(node.dtype())) return "op_quick_gelu(" + in[0] + ")";
    return fmt::format("op_{}{}({})", ir::name_of(node.op()), has_tanh ? "_tanh" : "", join(in, std::identity()));
  }

  /// Rotate-half. An element's partner is either in the same pack, or in the same lane of another pack.
  std::string rotated(Term operand, int64_t span, const Position& position) {
    const bool is_in_pack = span < variant_.width;
    const std::string& moved = is_in_pack ? position.lane : position.column;
    const std::string is_first = fmt::format("({} / {} % 2 == 0)", moved, span);
    Position other = position;
    (is_in_pack ? other.lane : other.column) = fmt::format("({} + ({} ? {} : {}))", moved, is_first, span, -span);
    return fmt::format("{0} ? -to_compute({1}) : to_compute({1})", is_first, element(operand, other));
  }

  KernelWriter out_;
  std::span<const Layout> layouts_;
  std::vector<Value> members_;
  Variant variant_;
  Expr columns_;
  /// A pointer into each view that is in memory, by its slot.
  std::map<std::pair<const Layout*, size_t>, std::string> rows_;

  // The state of the pass that is being written.
  std::vector<std::string> pack_lines_;
  std::vector<std::string> lane_lines_;
  std::map<std::pair<std::string, std::string>, std::string> packs_;
  std::map<std::tuple<const Layout*, int, Position>, std::string> elements_;
};

/// The packings to generate kernels for, widest first. The last is valid for all sizes.
std::vector<Packing> packings_for(std::span<const Layout> layouts) {
  const plan::Task& task = layouts.back().stage->task;
  const bool reduces = !task.group.members.empty() && task.group.root().is<ir::Reduce>();
  int widest = reduces || layouts.back().views[0].strides.back() == 1 ? 8 : 1;
  for (const Value member : members_of(layouts)) {
    const auto* rotate = member.as<ir::RotateHalf>();
    if (rotate != nullptr && !std::has_single_bit<uint64_t>(rotate->span)) {
      widest = static_cast<int>(std::min<int64_t>(widest, rotate->span & -rotate->span));
    }
  }
  std::vector<View> views = views_in_memory(layouts);
  views.push_back(layouts.back().views.back());  // it has the length of the rows, even if a producer computes them
  const Packing best = Packing::of(views, widest);
  return best.condition == 1 ? std::vector{best} : std::vector{best, Packing()};
}

/// The team sizes to generate kernels for, each with the condition for using it. The last is valid for all sizes.
std::vector<std::pair<int, Expr>> teams_for(std::span<const Layout> layouts, int width) {
  constexpr int64_t kShort = 512;
  constexpr int64_t kLong = 4096;
  if (std::ranges::none_of(members_of(layouts), needs_statistics)) return {{0, 1}};
  const ir::Shape& shape = layouts.back().views.back().shape;
  const Expr columns = shape.back();
  // If rows are strided, one thread for each row lets a warp coalesce its reads of neighbouring rows.
  const bool is_strided =
      std::ranges::none_of(views_in_memory(layouts), [](const View& view) { return view.strides.back() == 1; });
  if (is_strided && columns.range().max <= kShort && shape.size() > 1) return {{1, 1}};
  if (columns.is_constant()) {
    // Rows that cannot fill the GPU get a thread for each pack, which then waits for memory only once in each pass.
    constexpr int64_t kFewPacks = 1 << 17;
    const int64_t packs = columns.constant_term() / width;
    return {{team_for(4 * packs), sym::less(sym::product(shape), kFewPacks * width)}, {team_for(packs), 1}};
  }
  const std::pair<int, Expr> usual = {team_for(std::min(columns.range().max, kShort) / width), 1};
  return {{team_for(kLong), sym::less(kLong, columns)}, usual};
}

plan::StepInfo info_of(const Stage& root) {
  plan::StepInfo info = plan::StepInfo::of(root.task);
  std::vector<std::string> names;
  for (const Stage* stage : root.flattened()) {
    info.cover(stage->task);
    if (!stage->task.group.members.empty()) names.push_back(stage->task.name());
  }
  if (!names.empty()) info.kernel = join(names, std::identity(), "+");
  return info;
}

}  // namespace

void lower_fused(Lowering& lowering, const Stage& stage) {
  const std::vector<Layout> layouts = layouts_of(stage);
  plan::StepInfo info = info_of(stage);
  std::vector<Kernel> kernels;
  for (const Packing& packing : packings_for(layouts)) {
    for (const auto& [team, condition] : teams_for(layouts, packing.width)) {
      if (condition == 0) continue;
      kernels.push_back(FusedWriter(lowering, layouts, {packing.width, team}).write(info.kernel));
      kernels.back().condition = sym::both(packing.condition, condition);
      if (condition == 1) break;
    }
  }
  add_kernels(lowering, std::move(kernels), std::move(info));
}

}  // namespace lowbeam::cuda
