// What the plans of all devices have in common: the order of the steps, where control passes, and the memory.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/requirements.h"
#include "plan/memory.h"
#include "plan/schedule.h"

namespace lowbeam::plan {

/// What profiles and errors say of a step.
struct StepInfo {
  /// "matmul+add+gelu", or "matmul|matmul" for two that run side by side.
  std::string kernel;
  ir::Origin origin;
  ir::Type result;
  /// The FLOPs of its matmuls; other arithmetic is not counted.
  Expr flops;
  /// The origins of the nodes that it computes.
  std::vector<ir::Origin> covers{};

  static StepInfo of(const Task& task, Expr flops = 0);
  void cover(const Task& task);
};

/// Steps whose sizes are all known when the first of them starts. A plan has several only if sizes depend on the data,
/// or if it has loops.
struct Segment {
  size_t first_step = 0;
  size_t end_step = 0;
  /// The layout of the buffers that are first used here.
  MemoryPlan memory{};
  std::vector<int> outputs{};

  /// The element that is read after the last step, to be bound as a size or to choose the next segment.
  std::optional<View> predicate{};
  std::optional<ir::SizeBinder> binder{};
  /// The index of the next segment. The two differ where a loop starts or ends.
  int if_true = 0;
  int if_false = 0;

  /// Takes the predicate's value, in host memory, binds it if it is a size, and returns the next segment's index.
  int next_segment(const void* element, sym::Bindings& sizes) const;
};

struct Outline {
  /// First the inputs, then the outputs, then the rest.
  std::vector<Buffer> buffers;
  /// The indices of the buffers that some step reads or writes, in ascending order.
  std::vector<int> used;
  /// For each input, whether a step writes to it.
  std::vector<bool> is_written;
  size_t output_count = 0;
  /// One for each step.
  std::vector<StepInfo> infos;
  std::vector<Segment> segments;
};

/// Builds an outline. It is told which buffers a step uses, and then that the step is complete.
class Outliner {
 public:
  Outliner(const ir::Graph& graph, std::vector<Buffer> buffers);

  const Buffer& buffer(int index) const { return outline_.buffers[index]; }
  /// Returns a dense view of the new buffer.
  View add_buffer(const Buffer& buffer);
  void use(int buffer);
  void add_step(StepInfo info) { outline_.infos.push_back(std::move(info)); }

  /// Ends the current segment at a control-flow task.
  void add_control(const Task& task);

  Outline finish() &&;

 private:
  int current_segment() const { return static_cast<int>(outline_.segments.size()) - 1; }

  const ir::Graph& graph_;
  Outline outline_;
  std::map<int, Lifetime> lifetimes_;
  /// The segment that first uses each buffer.
  std::map<int, int> first_segments_;
  /// The segment before each loop that is still open.
  std::vector<int> before_loops_;
};

}  // namespace lowbeam::plan
