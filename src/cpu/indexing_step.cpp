// Gather and scatter. Both move items between a list, which has one for each position in the indices, and a table,
// which the indices point into. An item is what the table holds along its remaining axes.
#include "base/element_math.h"
#include "base/index.h"
#include "cpu/kernels/convert.h"
#include "cpu/lowering.h"

namespace lowbeam::cpu {
namespace {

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
    places_ = lowering.matrices(positions[0]);
    for (int axis = 0; axis < indexed; ++axis) {
      indices_.push_back({lowering.matrices(positions[axis + 1]),
                          {lowering.size(table.shape[axis]), lowering.size(table.strides[axis])}});
    }
    std::vector<plan::View> items = {table.axes(indexed, table.rank()), list.axes(index_rank, list.rank())};
    plan::merge_axes(items);
    in_table_ = lowering.matrices(items[0]);
    in_list_ = lowering.matrices(items[1]);
  }

  int64_t count(const Frame& frame) const { return places_.elements(frame); }
  int64_t item_size(const Frame& frame) const { return in_table_.elements(frame); }

  /// Calls `visit(in the table, in the list, rows, columns)` for each matrix of the item at this position.
  void visit_item(const Frame& frame, int64_t position, const auto& visit) const {
    const int64_t column = position % frame[places_.columns.size];
    const int64_t line = position / frame[places_.columns.size];
    const int64_t row = line % frame[places_.rows.size];
    const int64_t matrix = line / frame[places_.rows.size];

    int64_t table_shift = 0;
    for (const auto& [values, axis] : indices_) {
      const int64_t index = *values.at(frame, matrix).template at<int64_t>(row, column);
      table_shift += checked_index(index, frame[axis.size], wraps_) * frame[axis.stride];
    }
    const int64_t list_shift =
        places_.start(frame, matrix) + row * frame[places_.rows.stride] + column * frame[places_.columns.stride];
    for (int64_t part = 0; part < in_table_.count(frame); ++part) {
      visit(in_table_.at(frame, part, table_shift), in_list_.at(frame, part, list_shift), frame[in_table_.rows.size],
            frame[in_table_.columns.size]);
    }
  }

 private:
  struct Index {
    Matrices values;
    Matrices::Axis table_axis;
  };

  bool wraps_;
  std::vector<Index> indices_;
  /// Where each item starts in the list.
  Matrices places_;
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
    constexpr int64_t kOverhead = 32;
    const int64_t count = items_.count(frame);
    const int64_t share = ceil_quotient(kGrain, items_.item_size(frame) + kOverhead);
    frame.pool.run(ceil_quotient(count, share), [&](int64_t task, int /*thread*/) {
      for (int64_t position = task * share; position < std::min(count, (task + 1) * share); ++position) {
        items_.visit_item(frame, position, [&](const Matrix& table, const Matrix& list, int64_t rows, int64_t columns) {
          convert(frame.kernels, table, list, rows, columns);
        });
      }
    });
  }

 private:
  Items items_;
};

/// The result holds the base already. Updates may meet in one place, so one thread makes them all, in order.
class ScatterStep : public Step {
 public:
  ScatterStep(Lowering& lowering, const plan::Task& task, ir::Value node)
      : scatter_(*node.as<ir::Scatter>()),
        items_(lowering, task, std::span(node.inputs()).subspan(2), scatter_.wraps, task.result,
               task.view_of(node.input(1))) {}

  void run(const Frame& frame) const override {
    for (int64_t position = 0, count = items_.count(frame); position < count; ++position) {
      items_.visit_item(frame, position, [&](const Matrix& table, const Matrix& list, int64_t rows, int64_t columns) {
        scatter_.combines ? combine(list, table, rows, columns) : convert(frame.kernels, list, table, rows, columns);
      });
    }
  }

 private:
  void combine(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) const {
    const BinaryKind kind = step_of(scatter_.kind);
    with_compute_type(to.dtype, [&]<class T>(T /*zero*/) {
      for (int64_t row = 0; row < rows; ++row) {
        const T* source = from.at<T>(row);
        T* target = to.at<T>(row);
        for (int64_t i = 0; i < columns; ++i) {
          T& place = target[i * to.column_stride];
          place = compute(kind, place, source[i * from.column_stride]);
        }
      }
    });
  }

  ir::Scatter scatter_;
  Items items_;
};

}  // namespace

void lower_gather(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<GatherStep>(lowering, task, task.headline()), task);
}

void lower_scatter(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<ScatterStep>(lowering, task, task.headline()), task);
}

}  // namespace lowbeam::cpu
