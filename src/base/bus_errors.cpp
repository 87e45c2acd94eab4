#include "base/bus_errors.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <memory>
#include <mutex>

namespace lowbeam {

/// The signal handler walks this list without a lock, so entries are reused but never freed.
struct BusErrorGuard::Range {
  /// Null while the entry is free. It is set last and cleared first.
  std::atomic<const void*> owner = nullptr;
  std::atomic<uintptr_t> start = 0;
  std::atomic<uintptr_t> end = 0;
  std::atomic<bool> has_lost_pages = false;
  Range* next = nullptr;
};

namespace {

using Range = BusErrorGuard::Range;
using Action = struct sigaction;

std::atomic<Range*> ranges = nullptr;
const uintptr_t kPageSize = sysconf(_SC_PAGESIZE);

Range* range_of(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  for (Range* range = ranges; range != nullptr; range = range->next) {
    const void* owner = range->owner;
    if (owner != nullptr && range->start <= address && address < range->end && range->owner == owner) return range;
  }
  return nullptr;
}

/// Maps zeros from the faulting page to the end of its mapping, so that one signal covers all the lost pages.
bool fill_with_zeros(void* address) {
  Range* range = range_of(address);
  if (range == nullptr) return false;
  range->has_lost_pages = true;
  char* page = static_cast<char*>(address) - reinterpret_cast<uintptr_t>(address) % kPageSize;
  const size_t size = range->end - reinterpret_cast<uintptr_t>(page);
  const int earlier_errno = errno;
  const bool is_filled = mmap(page, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  errno = earlier_errno;
  return is_filled;
}

/// Does what the system would have done with `action` installed.
void pass_on(const Action& action, siginfo_t* info, void* context) {
  const bool was_sent = info->si_code <= 0;  // a fault cannot be ignored
  if (action.sa_handler == SIG_IGN && was_sent) return;
  const bool is_fatal = action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN;
  if (is_fatal || (action.sa_flags & SA_RESETHAND) != 0) std::signal(SIGBUS, SIG_DFL);
  if (is_fatal) {
    std::raise(SIGBUS);
  } else if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(SIGBUS, info, context);
  } else {
    action.sa_handler(SIGBUS);
  }
}

// A handler that the process installs over ours may chain back to it. Reinstalling the same function would then form a
// cycle, so there are several handlers, and each remembers the action that it displaced.
constexpr size_t kLayers = 4;
std::array<Action, kLayers> displaced;

template <size_t kLayer>
void on_bus_error(int /*signal*/, siginfo_t* info, void* context) {
  if (info->si_code != BUS_ADRERR || !fill_with_zeros(info->si_addr)) pass_on(displaced[kLayer], info, context);
}

constexpr std::array kHandlers = {on_bus_error<0>, on_bus_error<1>, on_bus_error<2>, on_bus_error<3>};

/// Guards the two counts below, and changes to `ranges`.
std::mutex mutex;
size_t guards = 0;
size_t layers = 0;

// After a fork, the thread that held the lock does not exist in the child.
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { std::construct_at(&mutex); });

/// Whether one of our handlers is the current one. If so, any that were installed over it have been removed.
bool is_in_front(Action& current) {
  sigaction(SIGBUS, nullptr, &current);
  if (current.sa_handler == SIG_DFL) layers = 0;
  const size_t layer = std::ranges::find(kHandlers, current.sa_sigaction) - kHandlers.begin();
  if (layer < kLayers) layers = layer + 1;
  return layer < kLayers;
}

void install() {
  Action current{};
  if (is_in_front(current) || layers == kLayers) return;
  displaced[layers] = current;
  Action ours = current;
  ours.sa_sigaction = kHandlers[layers++];
  ours.sa_flags = (current.sa_flags & (SA_NODEFER | SA_RESTART)) | SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &ours, nullptr);
}

void uninstall() {
  if (Action current{}; is_in_front(current)) sigaction(SIGBUS, &displaced[--layers], nullptr);
}

Range* free_range() {
  for (Range* range = ranges; range != nullptr; range = range->next) {
    if (range->owner == nullptr) return range;
  }
  return ranges = new Range{.next = ranges};
}

}  // namespace

BusErrorGuard::BusErrorGuard(const void* start, int64_t size, const void* owner) {
  const std::scoped_lock lock(mutex);
  range_ = free_range();
  range_->start = reinterpret_cast<uintptr_t>(start);
  range_->end = range_->start + size;
  range_->has_lost_pages = false;
  range_->owner = owner;
  ++guards;
  install();
}

BusErrorGuard::~BusErrorGuard() {
  const std::scoped_lock lock(mutex);
  range_->owner = nullptr;
  if (--guards == 0) uninstall();
}

bool BusErrorGuard::has_lost_pages() const { return range_->has_lost_pages; }

const void* BusErrorGuard::owner_of(const void* address) {
  const Range* range = range_of(address);
  return range == nullptr ? nullptr : range->owner.load();
}

void BusErrorGuard::renew() {
  const std::scoped_lock lock(mutex);
  install();
}

}  // namespace lowbeam
