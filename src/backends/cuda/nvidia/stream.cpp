#include "backends/cuda/nvidia/stream.h"

#include "backends/cuda/nvidia/driver.h"

namespace lowbeam::cuda {

void wait_for(Stream stream) { LOWBEAM_DRIVER(cuStreamSynchronize, native(stream)); }

bool is_being_captured(Stream stream) {
  CUstreamCaptureStatus status{};
  LOWBEAM_DRIVER(cuStreamIsCapturing, native(stream), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

OwnStream::OwnStream() {
  CUstream stream = nullptr;
  LOWBEAM_DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  stream_.reset(stream, [](CUstream own) { LOWBEAM_RELEASE(cuStreamDestroy, own); });
}

Event::Event(bool is_timed) {
  CUevent event = nullptr;
  LOWBEAM_DRIVER(cuEventCreate, &event, is_timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
  event_.reset(event, [](CUevent own) { LOWBEAM_RELEASE(cuEventDestroy, own); });
}

void Event::record(Stream stream) const {
  LOWBEAM_DRIVER(cuEventRecord, static_cast<CUevent>(event_.get()), native(stream));
}

void Event::wait() const { LOWBEAM_DRIVER(cuEventSynchronize, static_cast<CUevent>(event_.get())); }

void Event::wait_whatever_happens() const noexcept {
  LOWBEAM_RELEASE(cuEventSynchronize, static_cast<CUevent>(event_.get()));
}

void Event::hold_up(Stream stream) const {
  LOWBEAM_DRIVER(cuStreamWaitEvent, native(stream), static_cast<CUevent>(event_.get()), CU_EVENT_WAIT_DEFAULT);
}

double Event::seconds_since(const Event& earlier) const {
  float milliseconds = 0;
  LOWBEAM_DRIVER(cuEventElapsedTime, &milliseconds, static_cast<CUevent>(earlier.event_.get()),
                 static_cast<CUevent>(event_.get()));
  return milliseconds / 1e3;
}

// A failure that is not specific to capturing happens again, and is reported, when the work is launched directly.
std::optional<CudaGraph> CudaGraph::capture(Stream stream, FunctionRef<void()> start) {
  LOWBEAM_DRIVER(cuStreamBeginCapture, native(stream), CU_STREAM_CAPTURE_MODE_RELAXED);
  bool is_complete = true;
  try {
    start();
  } catch (const std::exception&) {
    is_complete = false;
  }
  CUgraph graph = nullptr;
  if (LOWBEAM_FROM(driver(), cuStreamEndCapture)(native(stream), &graph) != CUDA_SUCCESS) return std::nullopt;
  CUgraphExec executable = nullptr;
  is_complete =
      is_complete && LOWBEAM_FROM(driver(), cuGraphInstantiateWithFlags)(&executable, graph, 0) == CUDA_SUCCESS;
  LOWBEAM_DRIVER(cuGraphDestroy, graph);
  if (!is_complete) return std::nullopt;
  CudaGraph cuda_graph;
  cuda_graph.executable_.reset(executable, [](CUgraphExec own) { LOWBEAM_RELEASE(cuGraphExecDestroy, own); });
  return cuda_graph;
}

void CudaGraph::replay(Stream stream) const {
  LOWBEAM_DRIVER(cuGraphLaunch, static_cast<CUgraphExec>(executable_.get()), native(stream));
}

}  // namespace lowbeam::cuda
