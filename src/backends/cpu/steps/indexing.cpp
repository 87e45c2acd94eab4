// Gather and scatter. Both move items between a table, which the indices point into, and a list, which has an item for
// each position in the indices. An item is a slice of the table along the axes that are not indexed.
#include <algorithm>

#include "backends/cpu/kernels/convert.h"
#include "backends/cpu/steps/lowering.h"
#include "base/element_math.h"
#include "base/index.h"

namespace lowbeam::cpu {
namespace {

Matrix shifted(Matrix matrix, int64_t elements) {
  matrix.data = static_cast<std::byte*>(matrix.data) + elements * size_of(matrix.dtype);
  return matrix;
}

class Items {
 public:
  Items(Lowering& lowering, const plan::Task& task, std::span<const ir::Value> indices, bool wraps,
        const plan::View& table, const plan::View& list)
      : wraps_(wraps) {
    const int indexed = static_cast<int>(indices.size());
    const int index_rank = indices[0].rank();
    std::vector<plan::View> positions = {list.axes(0, index_rank)};
    for (const ir::Value index : indices) positions.push_back(task.view_of(index));
    plan::merge_axes(positions);
    list_positions_ = lowering.matrices(positions[0]);
    for (int axis = 0; axis < indexed; ++axis) {
      indices_.push_back({lowering.matrices(positions[axis + 1]),
                          {lowering.size(table.shape[axis]), lowering.size(table.strides[axis])}});
    }
    std::vector<plan::View> items = {table.axes(indexed, table.rank()), list.axes(index_rank, list.rank())};
    plan::merge_axes(items);
    in_table_ = lowering.matrices(items[0]);
    in_list_ = lowering.matrices(items[1]);
  }

  int64_t count(const Frame& frame) const { return list_positions_.elements(frame); }
  int64_t item_size(const Frame& frame) const { return in_table_.elements(frame); }

  /// Consecutive items of the list. If an item consists of several matrices, a run covers the same matrix of each.
  struct Run {
    /// The item at offset 0 of the table.
    Matrix table;
    /// The offset of each item in the table, in elements.
    std::span<const int64_t> offsets;
    Matrix list;
    /// The distance between items in the list, in elements.
    int64_t step;
    int64_t rows;
    int64_t columns;

    Matrix in_table(size_t index) const { return shifted(table, offsets[index]); }
    Matrix in_list(size_t index) const { return shifted(list, static_cast<int64_t>(index) * step); }
  };

  void for_each_run(const Frame& frame, int64_t first, int64_t end, const auto& visit) const {
    std::array<int64_t, kLongestRun> room;  // NOLINT(*-member-init)
    for (int64_t position = first; position < end;) {
      const int64_t column = position % frame[list_positions_.columns.size];
      const int64_t line = position / frame[list_positions_.columns.size];
      const int64_t row = line % frame[list_positions_.rows.size];
      const int64_t matrix = line / frame[list_positions_.rows.size];
      const auto offsets =
          std::span(room).first(std::min({kLongestRun, end - position, frame[list_positions_.columns.size] - column}));

      std::ranges::fill(offsets, 0);
      for (const auto& [values, axis] : indices_) {
        add_offsets(values.at(frame, matrix).from(row, column), frame[axis.size], frame[axis.stride], offsets);
      }
      const int64_t step = frame[list_positions_.columns.stride];
      const int64_t list_offset =
          list_positions_.start(frame, matrix) + row * frame[list_positions_.rows.stride] + column * step;
      for (int64_t part = 0; part < in_table_.count(frame); ++part) {
        visit(Run{in_table_.at(frame, part), offsets, in_list_.at(frame, part, list_offset), step,
                  frame[in_table_.rows.size], frame[in_table_.columns.size]});
      }
      position += std::ssize(offsets);
    }
  }

 private:
  static constexpr int64_t kLongestRun = 256;

  void add_offsets(const Matrix& indices, int64_t size, int64_t stride, std::span<int64_t> offsets) const {
    const auto* index = indices.at<int64_t>(0);
    for (int64_t& offset : offsets) {
      offset += (*index >= 0 && *index < size ? *index : checked_index(*index, size, wraps_)) * stride;
      index += indices.column_stride;
    }
  }

  struct Index {
    Matrices values;
    Matrices::Axis table_axis;
  };

  bool wraps_;
  std::vector<Index> indices_;
  /// Where each item starts in the list.
  Matrices list_positions_;
  Matrices in_table_;
  Matrices in_list_;
};

class GatherStep : public Step {
 public:
  GatherStep(Lowering& lowering, const plan::Task& task, ir::Value node)
      : items_(lowering, task, std::span(node.inputs()).subspan(1), node.as<ir::Gather>()->wraps,
               task.view_of(node.input(0)), task.result) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kGrain = 1 << 13;
    /// Finding an item costs about as much as copying this many elements.
    constexpr int64_t kOverhead = 4;
    const int64_t count = items_.count(frame);
    const int64_t share = ceil_quotient(kGrain, items_.item_size(frame) + kOverhead);
    frame.pool.run(ceil_quotient(count, share), [&](int64_t task, int /*thread*/) {
      items_.for_each_run(frame, task * share, std::min(count, (task + 1) * share), [&](const Items::Run& run) {
        if (run.rows == 1 && run.columns <= kFewColumns) return copy_short_items(run);
        for (size_t i = 0; i < run.offsets.size(); ++i)
          convert(frame.kernels, run.in_table(i), run.in_list(i), run.rows, run.columns);
      });
    });
  }

 private:
  static constexpr int64_t kFewColumns = 12;

  static void copy_short_items(const Items::Run& run) {
    with_element_type(run.table.dtype, [&]<class T>(T /*zero*/) {
      for (int64_t column = 0; column < run.columns; ++column) {
        const T* from = run.table.at<T>(0, column);
        T* to = run.list.at<T>(0, column);
        for (int64_t i = 0; i < std::ssize(run.offsets); ++i) to[i * run.step] = from[run.offsets[i]];
      }
    });
  }

  Items items_;
};

/// The result already holds the base tensor. Indices may repeat, so one thread applies all the updates in order.
class ScatterStep : public Step {
 public:
  ScatterStep(Lowering& lowering, const plan::Task& task, ir::Value node)
      : scatter_(*node.as<ir::Scatter>()),
        items_(lowering, task, std::span(node.inputs()).subspan(2), scatter_.wraps, task.result,
               task.view_of(node.input(1))) {}

  void run(const Frame& frame) const override {
    items_.for_each_run(frame, 0, items_.count(frame), [&](const Items::Run& run) {
      for (size_t i = 0; i < run.offsets.size(); ++i) {
        scatter_.combines ? combine(run.in_list(i), run.in_table(i), run.rows, run.columns)
                          : convert(frame.kernels, run.in_list(i), run.in_table(i), run.rows, run.columns);
      }
    });
  }

 private:
  void combine(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) const {
    const BinaryKind kind = step_of(scatter_.kind);
    with_compute_type(to.dtype, [&]<class T>(T /*zero*/) {
      for (int64_t row = 0; row < rows; ++row) {
        const T* source = from.at<T>(row);
        T* target = to.at<T>(row);
        for (int64_t i = 0; i < columns; ++i) {
          T& element = target[i * to.column_stride];
          element = compute(kind, element, source[i * from.column_stride]);
        }
      }
    });
  }

  ir::Scatter scatter_;
  Items items_;
};

}  // namespace

void lower_gather(Lowering& lowering, const plan::Task& task) {
  if (lower_panel_lookup(lowering, task)) return;
  lowering.add(std::make_unique<GatherStep>(lowering, task, task.headline()), task);
}

void lower_scatter(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<ScatterStep>(lowering, task, task.headline()), task);
}

}  // namespace lowbeam::cpu
