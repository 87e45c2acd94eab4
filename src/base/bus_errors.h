// Reading a page of a mapped file that no longer exists, as after the file is truncated, raises SIGBUS.
#pragma once

#include <cstdint>

namespace lowbeam {

/// While a guard lives, a lost page of its mapping is recorded and reads as zeros, instead of killing the process.
///
/// Every other SIGBUS goes to the process's own handler, which is restored when the last guard is destroyed.
class BusErrorGuard {
 public:
  BusErrorGuard(const void* start, int64_t size, const void* owner);
  ~BusErrorGuard();
  BusErrorGuard(const BusErrorGuard&) = delete;
  BusErrorGuard& operator=(const BusErrorGuard&) = delete;

  bool has_lost_pages() const;

  /// The `owner` of the guard that covers this address, or null.
  static const void* owner_of(const void* address);
  /// Reinstalls the signal handler ahead of any that the process has installed since. A guard must be alive.
  static void renew();

  struct Range;

 private:
  Range* range_;
};

}  // namespace lowbeam
