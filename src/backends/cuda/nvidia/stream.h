// Streams, events and CUDA graphs. All of them need their GPU to be current.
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

/// While another thread captures a graph in global mode, as `torch.cuda.graph` does, allocating, freeing or waiting
/// would ruin that capture. While one of these lives, this thread may do all three.
class RelaxedCapture {
 public:
  RelaxedCapture();
  ~RelaxedCapture();
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  static constexpr int kRelaxed = 2;
  void exchange() noexcept;

  int other_mode_ = kRelaxed;
};

/// Owns a non-blocking stream, which does not synchronize with the default stream.
class OwnStream {
 public:
  OwnStream();
  Stream get() const { return static_cast<Stream>(reinterpret_cast<uintptr_t>(stream_.get())); }

 private:
  std::shared_ptr<void> stream_;
};

/// A point in a stream. An event that has never been recorded counts as complete.
class Event {
 public:
  explicit Event(bool is_timed = false);

  void record(Stream stream) const;
  void wait() const;
  /// Like `wait`, but ignores errors. For destructors.
  void wait_whatever_happens() const noexcept;
  /// Makes later work on the stream wait for this event.
  void hold_up(Stream stream) const;
  /// Both events must be timed and complete.
  double seconds_since(const Event& earlier) const;

 private:
  std::shared_ptr<void> event_;
};

/// A sequence of launches that one call replays, with the same arguments.
class CudaGraph {
 public:
  /// Captures the work that `start` puts on `stream`, without running it. Returns nothing if it cannot be captured.
  static std::optional<CudaGraph> capture(Stream stream, FunctionRef<void()> start);

  void replay(Stream stream) const;

 private:
  std::shared_ptr<void> executable_;
};

}  // namespace lowbeam::cuda
