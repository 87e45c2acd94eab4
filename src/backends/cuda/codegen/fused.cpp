// Generates the kernel for a fusion group: elementwise nodes, norms, softmax, rotate-half, a reduction, or just a copy.
//
// Each node becomes an expression of the column index. Each statistic of a row (a maximum, a sum) takes one pass over
// the row, and so does the result. A pass recomputes every expression that it needs. Values that the passes share stay
// in registers, or are loaded again from L1.
#include <algorithm>
#include <bit>
#include <map>

#include "backends/cuda/codegen/kernel.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam::cuda {
namespace {

using ir::Value;

bool needs_statistics(Value node) { return node.is<ir::Norm>() || node.is<ir::Softmax>() || node.is<ir::Reduce>(); }

/// The views of the result and then of the operands, with their axes merged where possible. At least one axis remains.
std::vector<View> merged_views(const plan::Task& task) {
  std::vector<View> views = {task.result};
  for (const auto& [value, view] : task.operands) views.push_back(view);
  plan::merge_axes(views, task.group.works_on_rows() ? 1 : 0);
  for (View& view : views) {
    if (view.rank() == 0) view = {view.buffer, view.dtype, {1}, {0}, view.offset};
  }
  return views;
}

/// How a kernel divides the work among threads. Each thread moves packs of `width` elements.
struct Variant {
  int width;
  /// The number of threads for each row, or 0 if no row has statistics and each thread handles a single pack.
  int team;
};

class FusedWriter {
 public:
  FusedWriter(Lowering& lowering, const plan::Task& task, const std::vector<View>& views, Variant variant)
      : out_(lowering, "teams.cuh"),
        task_(task),
        views_(views),
        variant_(variant),
        columns_(views.back().shape.back()) {}

  Kernel write() && {
    ir::Shape shape = ir::leading(views_[0].shape, 1);
    if (variant_.team == 0) shape.push_back(sym::floor_div(columns_, variant_.width));
    KernelWriter::Indices row = variant_.team == 0 ? out_.each_thread(shape) : out_.each_team(shape, variant_.team);
    if (variant_.team == 0) {
      out_.line("const i64 column = {} * {};", row.back(), variant_.width);
      row.pop_back();
    }
    rows_.push_back(out_.writing(views_[0], row));
    for (const View& view : std::span(views_).subspan(1)) rows_.push_back(out_.reading(view, row));

    for (const Value member : task_.group.members) write_statistics(member);
    const Value root = task_.headline();
    if (!task_.group.members.empty() && root.is<ir::Reduce>()) {
      out_.line("if (is_live && threadIdx.x % {} == 0) *{} = to_storage<{}>({});", variant_.team, rows_[0],
                type_name(root.dtype()), statistic(root, "total"));
    } else {
      write_result(root);
    }
    return std::move(out_).finish(task_.name());
  }

 private:
  /// The position of an element in a row, as expressions for the first column of its pack and for its lane in the pack.
  struct Position {
    std::string column = "column";
    std::string lane = "lane";

    auto operator<=>(const Position&) const = default;
  };

  std::string statistic(Value node, std::string_view stem) const {
    return fmt::format("{}{}", stem, std::ranges::find(task_.group.members, node) - task_.group.members.begin());
  }

  /// Whether a thread or the team may add so many terms that their rounding errors would build up.
  bool has_long_sums() const {
    constexpr int64_t kMaxPerThread = 32;
    constexpr int64_t kMaxPerTeam = 4096;
    return columns_.range().max > std::min(kMaxPerThread * variant_.team, kMaxPerTeam);
  }

  void write_statistics(Value node) {
    const std::string_view real = type_name(compute_type(node.dtype()));
    const auto total = [&](std::string_view stem, ReduceKind kind, const std::string& term) {
      std::string name = statistic(node, stem);
      out_.line("auto {} = to_compute({});", name, literal(identity_element(kind, compute_type(node.dtype()))));
      const bool compensates = kind == ReduceKind::kSum && is_float(node.dtype()) && has_long_sums();
      if (compensates) out_.line("{} {}_excess = 0;", real, name);
      write_pass(node.input(), [&](const std::string& x) {
        out_.line("const auto x = to_compute({});", x);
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

  void write_result(Value root) {
    if (variant_.team != 0) out_.line("if (!is_live) return;");
    out_.line("Pack<{}, {}> result;", type_name(views_[0].dtype), variant_.width);
    write_pass(
        root, [&](const std::string& x) { out_.line("result.at[lane] = {};", x); },
        fmt::format("store({} + {}, result);", rows_[0], out_.offset({&views_[0].strides.back(), 1}, {"column"})));
  }

  /// Emits one pass over the row. `consume` emits the code for each element of `node`, and `after` follows each pack.
  void write_pass(Value node, FunctionRef<void(const std::string&)> consume, const std::string& after = "") {
    pack_lines_.clear(), lane_lines_.clear(), packs_.clear(), elements_.clear();
    const std::string x = element(node, {});
    if (variant_.team != 0) open_row_loop();
    for (const std::string& text : pack_lines_) out_.line("{}", text);
    out_.line("#pragma unroll");
    out_.line("for (int lane = 0; lane < {}; ++lane) {{", variant_.width);
    for (const std::string& text : lane_lines_) out_.line("{}", text);
    consume(x);
    out_.line("}}");
    if (!after.empty()) out_.line("{}", after);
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
  std::string element(Value node, const Position& position) {
    if (const auto known = elements_.find({node.id(), position}); known != elements_.end()) return known->second;
    const auto operand = std::ranges::find(task_.operands, node, &std::pair<Value, View>::first);
    const std::string formula =
        operand != task_.operands.end() ? loaded(operand - task_.operands.begin() + 1, position)
        : node.is<ir::Bitcast>()
            ? fmt::format("from_bits<{}>({})", type_name(node.dtype()), element(node.input(), position))
            : fmt::format("to_storage<{}>({})", type_name(node.dtype()), computed(node, position));
    const std::string name = fmt::format("v{}", elements_.size());
    lane_lines_.push_back(fmt::format("const auto {} = {};", name, formula));
    return elements_[{node.id(), position}] = name;
  }

  std::string loaded(size_t slot, const Position& position) {
    const Expr stride = views_[slot].strides.back();
    if (stride != 1) {
      return fmt::format("{}[{}]", rows_[slot],
                         out_.offset({&stride, 1}, {"(" + position.column + " + " + position.lane + ")"}));
    }
    const auto [pack, is_new] = packs_.try_emplace({slot, position.column}, fmt::format("pack{}", packs_.size()));
    if (is_new) {
      pack_lines_.push_back(fmt::format("const auto {} = load<{}>({} + {});", pack->second, variant_.width, rows_[slot],
                                        position.column));
    }
    return fmt::format("{}.at[{}]", pack->second, position.lane);
  }

  std::string computed(Value node, const Position& position) {
    if (node.is<ir::Iota>()) return position.column + " + " + position.lane;
    if (const auto* size = node.as<ir::SizeValue>()) return out_.size(size->size);
    if (const auto* rotate = node.as<ir::RotateHalf>()) return rotated(node.input(), rotate->span, position);

    std::vector<std::string> in;
    for (const Value input : node.inputs()) in.push_back("to_compute(" + element(input, position) + ")");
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
    return fmt::format("op_{}{}({})", ir::name_of(node.op()), has_tanh ? "_tanh" : "", join(in, std::identity()));
  }

  /// Rotate-half. An element's partner is either in the same pack, or in the same lane of another pack.
  std::string rotated(Value operand, int64_t span, const Position& position) {
    const bool is_in_pack = span < variant_.width;
    const std::string& moved = is_in_pack ? position.lane : position.column;
    const std::string is_first = fmt::format("({} / {} % 2 == 0)", moved, span);
    Position other = position;
    (is_in_pack ? other.lane : other.column) = fmt::format("({} + ({} ? {} : {}))", moved, is_first, span, -span);
    return fmt::format("{0} ? -to_compute({1}) : to_compute({1})", is_first, element(operand, other));
  }

  KernelWriter out_;
  const plan::Task& task_;
  const std::vector<View>& views_;
  Variant variant_;
  Expr columns_;
  /// A pointer into each view.
  std::vector<std::string> rows_;

  // The state of the pass that is being written.
  std::vector<std::string> pack_lines_;
  std::vector<std::string> lane_lines_;
  std::map<std::pair<size_t, std::string>, std::string> packs_;
  std::map<std::pair<int, Position>, std::string> elements_;
};

/// The packings to generate kernels for, widest first. The last is valid for all sizes.
std::vector<Packing> packings_for(const plan::Task& task, std::span<const View> views) {
  const bool reduces = !task.group.members.empty() && task.group.root().is<ir::Reduce>();
  int widest = reduces || views[0].strides.back() == 1 ? 8 : 1;
  for (const Value member : task.group.members) {
    const auto* rotate = member.as<ir::RotateHalf>();
    if (rotate != nullptr && !std::has_single_bit<uint64_t>(rotate->span)) {
      widest = static_cast<int>(std::min<int64_t>(widest, rotate->span & -rotate->span));
    }
  }
  const Packing best = Packing::of(views, widest);
  return best.condition == 1 ? std::vector{best} : std::vector{best, Packing()};
}

/// The team sizes to generate kernels for, each with the condition for using it. The last is valid for all sizes.
std::vector<std::pair<int, Expr>> teams_for(const plan::Task& task, std::span<const View> views, int width) {
  constexpr int64_t kShort = 512;
  constexpr int64_t kLong = 4096;
  if (std::ranges::none_of(task.group.members, needs_statistics)) return {{0, 1}};
  const Expr columns = views.back().shape.back();
  // If rows are strided, one thread for each row lets a warp coalesce its reads of neighbouring rows.
  const bool is_strided = std::ranges::none_of(views, [](const View& view) { return view.strides.back() == 1; });
  if (is_strided && columns.range().max <= kShort && views[0].rank() > 1) return {{1, 1}};
  if (columns.is_constant()) return {{team_for(columns.constant_term() / width), 1}};
  const std::pair<int, Expr> usual = {team_for(std::min(columns.range().max, kShort) / width), 1};
  if (columns.range().max <= kLong) return {usual};
  return {{team_for(kLong), sym::less(kLong, columns)}, usual};
}

}  // namespace

void lower_fused(Lowering& lowering, const plan::Task& task) {
  const std::vector<View> views = merged_views(task);
  std::vector<Kernel> kernels;
  for (const Packing& packing : packings_for(task, views)) {
    for (const auto& [team, condition] : teams_for(task, views, packing.width)) {
      kernels.push_back(FusedWriter(lowering, task, views, {packing.width, team}).write());
      kernels.back().condition = sym::both(packing.condition, condition);
    }
  }
  add_kernels(lowering, std::move(kernels), plan::StepInfo::of(task));
}

}  // namespace lowbeam::cuda
