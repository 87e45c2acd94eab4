// Gather and scatter. Both move items between a table, which the indices point into, and a list, which has one item for
// each position in the indices. An item is a slice of the table along its remaining axes.
#include "backends/cuda/codegen/kernel.h"

namespace lowbeam::cuda {
namespace {

using Indices = KernelWriter::Indices;

class Items {
 public:
  Items(const plan::Task& task, std::span<const ir::Value> indices, bool wraps, const View& table, const View& list)
      : wraps_(wraps), table_axes_(table.axes(0, static_cast<int>(indices.size()))) {
    const int index_rank = indices[0].rank();
    std::vector<View> positions = {list.axes(0, index_rank)};
    for (const ir::Value index : indices) positions.push_back(task.view_of(index));
    plan::merge_axes(positions);
    indices_.assign(positions.begin() + 1, positions.end());

    std::vector<View> items = {table.axes(table_axes_.rank(), table.rank()), list.axes(index_rank, list.rank())};
    plan::merge_axes(items);
    table_ = stacked(table_axes_, items[0]);
    list_ = stacked(positions[0], items[1]);
  }

  const ir::Shape& table_sizes() const { return table_axes_.shape; }
  const ir::Shape& positions() const { return indices_[0].shape; }

  /// The widest pack that is valid for all sizes.
  int width() const {
    const bool has_items = list_.rank() > indices_[0].rank();
    const Packing packing = Packing::of(std::vector{table_, list_});
    return has_items && table_.strides.back() == 1 && list_.strides.back() == 1 && packing.condition == 1
               ? packing.width
               : 1;
  }

  /// The indices of a thread's pack.
  struct Coordinates {
    const View& table;
    Indices in_table;
    const View& list;
    Indices in_list;
    /// The part of `in_table` for the indexed axes.
    Indices entry;
    Indices position;
  };

  /// Starts a kernel that has a thread for each pack of the list, or, if `width` is 0, for each item.
  Coordinates begin(KernelWriter& out, int width) const {
    ir::Shape shape = width == 0 ? positions() : list_.shape;
    if (width > 1) shape.back() = sym::floor_div(shape.back(), width);
    Coordinates at{table_, {}, list_, out.each_thread(shape), {}, {}};
    if (width > 1) at.in_list.back() += fmt::format(" * {}", width);
    const auto item = at.in_list.begin() + std::ssize(positions());
    at.position.assign(at.in_list.begin(), item);
    for (size_t axis = 0; axis < indices_.size(); ++axis) {
      const std::string& index = at.entry.emplace_back(fmt::format("index{}", axis));
      const Expr size = table_axes_.shape[axis];
      out.line("i64 {} = *{};", index, out.reading(indices_[axis], at.position));
      const std::string limit = out.size(size);
      out.line("if (!normalize_index({}, {}, {}, {})) return;", index, limit, wraps_, out.fault(size, wraps_));
    }
    at.in_table = at.entry;
    at.in_table.insert(at.in_table.end(), item, at.in_list.end());
    return at;
  }

 private:
  static View stacked(const View& outer, const View& inner) {
    return {outer.buffer, outer.dtype, ir::joined(outer.shape, inner.shape), ir::joined(outer.strides, inner.strides),
            outer.offset};
  }

  bool wraps_;
  View table_axes_;
  std::vector<View> indices_;
  View table_;
  View list_;
};

/// An expression for the flat position of this thread's update, counted from 1.
std::string update_number(KernelWriter& out, const Items& items, const Items::Coordinates& at) {
  return "static_cast<u64>(1 + " + out.offset(View::dense(0, {DType::kI64, items.positions()}).strides, at.position) +
         ")";
}

/// When several updates go to one item, the last must win. Returns the last `update_number` for each updated item.
View find_last_updates(Lowering& lowering, const plan::Task& task, const Items& items) {
  View winners = lowering.temporary({DType::kI64, items.table_sizes()});
  for (const bool is_clearing : {true, false}) {
    KernelWriter out(lowering, "indexing.cuh");
    const Items::Coordinates at = items.begin(out, 0);
    const std::string winner = out.writing(winners, at.entry);
    if (is_clearing) {
      out.line("*{} = 0;", winner);
    } else {
      out.line("atomicMax(reinterpret_cast<u64*>({}), {});", winner, update_number(out, items, at));
    }
    add_kernel(lowering, std::move(out), task, task.name() + (is_clearing ? "_clear" : "_elect"));
  }
  return winners;
}

}  // namespace

void lower_gather(Lowering& lowering, const plan::Task& task) {
  const ir::Value node = task.headline();
  const Items items(task, std::span(node.inputs()).subspan(1), node.as<ir::Gather>()->wraps,
                    task.view_of(node.input(0)), task.result);
  KernelWriter out(lowering, "indexing.cuh");
  const Items::Coordinates at = items.begin(out, items.width());
  const std::string from = out.reading(at.table, at.in_table);
  out.line("store({}, load<{}>({}));", out.writing(at.list, at.in_list), items.width(), from);
  add_kernel(lowering, std::move(out), plan::StepInfo::of(task));
}

// The result already holds the base tensor.
void lower_scatter(Lowering& lowering, const plan::Task& task) {
  const ir::Value node = task.headline();
  const ir::Scatter& scatter = *node.as<ir::Scatter>();
  const Items items(task, std::span(node.inputs()).subspan(2), scatter.wraps, task.result, task.view_of(node.input(1)));
  std::optional<View> winners;
  if (!scatter.combines && !items.positions().empty()) winners = find_last_updates(lowering, task, items);

  KernelWriter out(lowering, "indexing.cuh");
  const Items::Coordinates at = items.begin(out, scatter.combines ? 1 : items.width());
  if (winners) {
    const std::string winner = out.reading(*winners, at.entry);
    out.line("if (static_cast<u64>(*{}) != {}) return;", winner, update_number(out, items, at));
  }
  const std::string from = out.reading(at.list, at.in_list);
  const std::string to = out.writing(at.table, at.in_table);
  if (scatter.combines) {
    out.line("atomic_combine({}, *{}, by_{}());", to, from, name_of(scatter.kind));
  } else {
    out.line("store({}, load<{}>({}));", to, items.width(), from);
  }
  add_kernel(lowering, std::move(out), plan::StepInfo::of(task));
}

}  // namespace lowbeam::cuda
