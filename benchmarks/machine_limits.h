#pragma once

#include "backends/cpu/threads/thread_pool.h"
#include "base/bytes.h"

namespace lowbeam::benchmarks {

/// Measures the machine's peak arithmetic rate and memory bandwidth. Each measurement takes some tens of milliseconds,
/// so that it can be interleaved with the benchmark that is compared with it.
class Limits {
 public:
  explicit Limits(int threads);

  /// Measured with all operands in registers.
  double flops_per_second();
  /// Measured by reading a gigabyte.
  double bytes_per_second();

 private:
  cpu::ThreadPool thread_pool_;
  Bytes memory_;
};

}  // namespace lowbeam::benchmarks
