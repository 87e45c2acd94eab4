#pragma once

#include "backends/cpu/threads/thread_pool.h"
#include "base/bytes.h"

namespace lowbeam::benchmarks {

/// What the machine can do at best. Each measurement takes some tens of milliseconds, so that it can take turns with
/// whatever is held against it.
class Limits {
 public:
  explicit Limits(int threads);

  /// With all operands in registers.
  double flops_per_second();
  /// In reading a gigabyte.
  double bytes_per_second();

 private:
  cpu::ThreadPool thread_pool_;
  Bytes memory_;
};

}  // namespace lowbeam::benchmarks
