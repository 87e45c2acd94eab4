#pragma once

#include <vector>

#include "backends/cpu/plan.h"
#include "backends/cpu/weights/weight_supply.h"
#include "base/input_files.h"

namespace lowbeam::cpu {

/// A plan's weights, prepared and packed from the originals as the steps of one session come to need them.
///
/// They pass through a window that holds the weights of one step. The memory that the limit leaves beyond that window
/// and the session's arenas caches packed weights, the smallest first. A call reads each weight about once, so recency
/// predicts nothing, whereas a small weight costs the most per byte to fetch.
class StreamedWeights : public WeightSupply {
 public:
  /// The plan's weights are outputs of `preparation`, which has nothing heavy. Throws if the limit is less than one
  /// step needs.
  StreamedWeights(const Plan& plan, const ir::Graph& preparation, ir::Weights originals, int64_t limit);

  const ir::Weights& originals() const { return originals_; }

  void leave_room_for(int64_t bytes) override;
  void fetch(std::span<const int> weights, std::span<std::byte*> buffers, PoolHandle& pool) override;
  void require_unchanged() const override { files_.require_unchanged(); }

 private:
  struct Entry {
    /// The part of the preparation that makes it.
    ir::Graph recipe;
    /// Zero for a weight that steps read straight from its file.
    int64_t size = 0;
    bool is_worth_keeping = false;
    /// Its packed form if that has been kept, or its place in the file.
    Bytes memory{};
  };

  void pack(int weight, const Bytes& memory, PoolHandle& pool) const;

  const Plan& plan_;
  const ir::Weights originals_;
  InputFiles files_;
  int64_t limit_;
  std::vector<Entry> entries_;
  std::vector<int> smallest_first_;
  Bytes window_;
  /// The window, and the most that preparing one weight takes.
  int64_t working_bytes_ = 0;
  int64_t room_left_for_ = -1;
  /// The places in files that the last step has read.
  std::vector<Bytes> last_read_;
};

}  // namespace lowbeam::cpu
