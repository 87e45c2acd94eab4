#include <algorithm>

#include "base/index.h"
#include "cpu/kernels/convert.h"
#include "cpu/lowering.h"

namespace lowbeam::cpu {
namespace {

/// For each position in the indices, copies one item: what the source holds along its remaining axes.
class GatherStep : public Step {
 public:
  GatherStep(Lowering& lowering, const plan::Task& task, ir::Value node) : wraps_(node.as<ir::Gather>()->wraps) {
    const plan::View& source = task.view_of(node.input(0));
    const int indexed = static_cast<int>(node.inputs().size()) - 1;
    const int index_rank = node.input(1).rank();

    std::vector<plan::View> positions = {task.result.axes(0, index_rank)};
    for (int axis = 0; axis < indexed; ++axis) positions.push_back(task.view_of(node.input(axis + 1)));
    plan::merge_axes(positions);
    places_ = lowering.matrices(positions[0]);
    for (int axis = 0; axis < indexed; ++axis) {
      indices_.push_back({lowering.matrices(positions[axis + 1]),
                          {lowering.size(source.shape[axis]), lowering.size(source.strides[axis])}});
    }

    std::vector<plan::View> items = {source.axes(indexed, source.rank()),
                                     task.result.axes(index_rank, task.result.rank())};
    plan::merge_axes(items);
    source_item_ = lowering.matrices(items[0]);
    result_item_ = lowering.matrices(items[1]);
  }

  void run(const Frame& frame) const override {
    constexpr int64_t kGrain = 1 << 13;
    /// Finding an item costs about as much as copying this many elements.
    constexpr int64_t kOverhead = 32;
    const int64_t count = places_.count(frame) * frame[places_.rows.size] * frame[places_.columns.size];
    const int64_t item_size =
        source_item_.count(frame) * frame[source_item_.rows.size] * frame[source_item_.columns.size];
    const int64_t share = ceil_quotient(kGrain, item_size + kOverhead);
    frame.pool.run(ceil_quotient(count, share), [&](int64_t task, int /*thread*/) {
      for (int64_t position = task * share; position < std::min(count, (task + 1) * share); ++position) {
        copy_item(frame, position);
      }
    });
  }

 private:
  struct Index {
    Matrices values;
    Matrices::Axis source_axis;
  };

  void copy_item(const Frame& frame, int64_t position) const {
    const int64_t column = position % frame[places_.columns.size];
    const int64_t line = position / frame[places_.columns.size];
    const int64_t row = line % frame[places_.rows.size];
    const int64_t matrix = line / frame[places_.rows.size];

    int64_t source_shift = 0;
    for (const auto& [values, axis] : indices_) {
      const int64_t index = *values.at(frame, matrix).at<int64_t>(row, column);
      source_shift += checked_index(index, frame[axis.size], wraps_) * frame[axis.stride];
    }
    const int64_t result_shift =
        places_.start(frame, matrix) + row * frame[places_.rows.stride] + column * frame[places_.columns.stride];
    for (int64_t part = 0; part < source_item_.count(frame); ++part) {
      convert(frame.kernels, source_item_.at(frame, part, source_shift), result_item_.at(frame, part, result_shift),
              frame[source_item_.rows.size], frame[source_item_.columns.size]);
    }
  }

  bool wraps_;
  std::vector<Index> indices_;
  /// Where each item starts in the result.
  Matrices places_;
  Matrices source_item_;
  Matrices result_item_;
};

}  // namespace

void lower_gather(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<GatherStep>(lowering, task, task.headline()), task);
}

}  // namespace lowbeam::cpu
