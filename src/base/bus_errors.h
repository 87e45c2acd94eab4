// Reading a page that a mapped file has lost, as when the file is cut short, raises SIGBUS.
#pragma once

#include <cstdint>

namespace lowbeam {

/// While this lives, a lost page of one mapping reads as zeros, and is noted, where it would have ended the process.
///
/// The process's own handler of SIGBUS gets every other such signal, and is put back when the last guard goes.
class BusErrorGuard {
 public:
  BusErrorGuard(const void* start, int64_t size, const void* owner);
  ~BusErrorGuard();
  BusErrorGuard(const BusErrorGuard&) = delete;
  BusErrorGuard& operator=(const BusErrorGuard&) = delete;

  bool has_lost_pages() const;

  /// What the guard of this address was given. Null if there is none.
  static const void* owner_of(const void* address);
  /// Gets in front of a handler that the process has installed since. A guard must be alive.
  static void renew();

  struct Range;

 private:
  Range* range_;
};

}  // namespace lowbeam
