// The order of work on a GPU. All of this needs that GPU to be current.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/function_ref.h"

namespace lowbeam::cuda {

/// A `cudaStream_t`, as a number. 0 is the default stream.
enum class Stream : uintptr_t {};

void wait_for(Stream stream);
bool is_being_captured(Stream stream);

/// A stream that waits for no other.
class OwnStream {
 public:
  OwnStream();
  Stream get() const { return static_cast<Stream>(reinterpret_cast<uintptr_t>(stream_.get())); }

 private:
  std::shared_ptr<void> stream_;
};

/// A point in a stream. One that has not been recorded counts as passed.
class Event {
 public:
  explicit Event(bool is_timed = false);

  void record(Stream stream) const;
  void wait() const;
  /// For destructors.
  void wait_whatever_happens() const noexcept;
  /// Later work on that stream starts only after this point.
  void hold_up(Stream stream) const;
  /// Both are timed, and passed.
  double seconds_since(const Event& earlier) const;

 private:
  std::shared_ptr<void> event_;
};

/// A CUDA graph: launches that are started again by one call, with the same arguments.
class CudaGraph {
 public:
  /// `start` puts the work on `stream`, where it does not run. Gives nothing if that work cannot be captured.
  static std::optional<CudaGraph> capture(Stream stream, FunctionRef<void()> start);

  void replay(Stream stream) const;

 private:
  std::shared_ptr<void> executable_;
};

}  // namespace lowbeam::cuda
