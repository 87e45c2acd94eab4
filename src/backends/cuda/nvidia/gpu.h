#pragma once

#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

#include "backends/cuda/nvidia/compiler.h"
#include "backends/cuda/nvidia/stream.h"
#include "base/bytes.h"

namespace lowbeam::cuda {

/// A loaded kernel.
class Function {
 public:
  /// If `starts_early`, the kernel is launched while the one ahead of it in the stream still runs, and must wait
  /// itself.
  Function(void* handle, bool starts_early) : handle_(handle), starts_early_(starts_early) {}

  /// Each argument is a pointer or an `i64`.
  void launch(int64_t threads, int block, std::span<const int64_t> arguments, Stream stream) const;

 private:
  void* handle_;
  bool starts_early_;
};

/// One GPU, in its primary context, which PyTorch and every other user of the CUDA runtime share. Thread-safe.
class Gpu {
 public:
  /// Makes the GPU current on this thread while it is in scope. The members below, and the rest of this folder, need a
  /// current GPU. Freeing memory does not.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    ~Current();
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;

   private:
    RelaxedCapture relaxed_;
  };

  /// The result lives as long as the process. Throws an error that says what is missing if there is no such GPU.
  static Gpu& numbered(int index);

  const std::string& name() const { return name_; }
  /// 90 for sm_90.
  int architecture() const { return architecture_; }
  int multiprocessors() const { return multiprocessors_; }
  /// In bytes.
  int64_t free_memory() const;

  /// No work that uses the memory may be pending when it is freed.
  Bytes allocate(int64_t size) const;
  /// Stream-ordered memory. Only this stream may use it, and that work may still be pending when it is freed.
  Bytes allocate_on(Stream stream, int64_t size) const;
  /// Host memory that kernels can write to, filled with zeros.
  Bytes allocate_shared(int64_t size) const;

  /// Compiles in parallel, and loads, the sources that are not loaded yet. They stay loaded.
  void load(std::span<const Source> sources);
  Function function(const Source& source);

 private:
  explicit Gpu(int index);

  Bytes owned(void* address, int64_t size, const auto& release) const;
  /// The caller holds the mutex.
  void load_missing(std::span<const Source> sources);

  int index_;
  std::string name_;
  int architecture_ = 0;
  int multiprocessors_ = 0;
  void* context_ = nullptr;
  /// The memory pool. Some virtual GPUs have none.
  void* pool_ = nullptr;
  std::mutex mutex_;
  /// Keyed by source text.
  std::unordered_map<std::string, Function> functions_;
};

/// Unless `from` is pinned memory, it may be freed as soon as this returns.
void upload(void* to, const void* from, int64_t size, Stream stream);
/// Waits for the stream.
void download(void* to, const void* from, int64_t size, Stream stream);

}  // namespace lowbeam::cuda
