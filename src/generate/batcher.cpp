#include "generate/batcher.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "backends/cpu/threads/interruption.h"
#include "base/error.h"

namespace lowbeam::generate {

Batcher::Batcher(Engine& engine, PagedCache cache, bool reuses_prefixes)
    : process_(getpid()),
      scheduler_(std::move(cache), reuses_prefixes),
      runner_(engine, scheduler_.cache().capacity()) {}

bool Batcher::is_inherited() const { return getpid() != process_; }

std::shared_ptr<Batcher::Entry> Batcher::add(Sequence sequence) {
  auto entry = std::make_shared<Entry>(Entry{std::move(sequence)});
  entry->progress.finish = entry->sequence.finish;
  entry->is_over = entry->sequence.is_over();
  if (entry->is_over) return entry;
  const std::lock_guard lock(mutex_);
  entries_.push_back(entry);
  scheduler_.add(entry->sequence);
  return entry;
}

void Batcher::cancel(Entry& entry) {
  const std::lock_guard lock(mutex_);
  entry.is_cancelled = true;
  if (!entry.is_over && stepper_ == std::thread::id()) publish();
}

void Batcher::publish() {
  entries_.remove_if([this](const std::shared_ptr<Entry>& entry) {
    Sequence& sequence = entry->sequence;
    std::ranges::move(sequence.fresh, std::back_inserter(entry->progress.tokens));
    sequence.fresh.clear();
    if (entry->is_cancelled && !sequence.is_over()) sequence.finish = FinishReason::kCancelled;
    if (!sequence.is_over()) return false;
    entry->progress.finish = sequence.finish;
    entry->error = sequence.error;
    scheduler_.remove(sequence);
    return entry->is_over = true;
  });
  has_stepped_.notify_all();
}

void Batcher::step(std::unique_lock<std::mutex>& lock, const std::function<bool()>& should_stop) {
  const std::span<const Chunk> chunks = scheduler_.plan_step();
  stepper_ = std::this_thread::get_id();
  ++steps_;
  std::exception_ptr failure;
  lock.unlock();
  try {
    runner_.run(chunks, should_stop);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  stepper_ = {};
  for (const Chunk& chunk : chunks) scheduler_.note_progress(*chunk.sequence);
  publish();
  if (failure) std::rethrow_exception(failure);
}

void Batcher::wait_for_any(std::span<Entry* const> entries, const std::function<bool()>& should_stop) {
  const auto has_news = [](const Entry* entry) { return entry->is_over || !entry->progress.tokens.empty(); };
  cpu::Interruption interruption(should_stop);
  std::unique_lock lock(mutex_);
  while (!entries.empty() && std::ranges::none_of(entries, has_news)) {
    if (stepper_ == std::this_thread::get_id()) {
      fail(
          "the generator is used from within one of its own calls, by a signal handler perhaps; let that call end "
          "first");
    }
    if (stepper_ == std::thread::id()) {
      step(lock, should_stop);
    } else {
      has_stepped_.wait_for(lock, cpu::Interruption::kPeriod);
    }
    lock.unlock();  // asking may take another lock, such as Python's, whose holder may want this one
    interruption.check();
    lock.lock();
  }
}

Progress Batcher::take(Entry& entry) {
  const std::lock_guard lock(mutex_);
  if (entry.error && entry.progress.tokens.empty()) std::rethrow_exception(entry.error);
  return {std::exchange(entry.progress.tokens, {}), entry.progress.finish};
}

Usage Batcher::usage() {
  const std::lock_guard lock(mutex_);
  const PagedCache& cache = scheduler_.cache();
  return {cache.capacity(), cache.touched(), cache.in_use(), std::ssize(entries_), steps_, scheduler_.reused_tokens()};
}

}  // namespace lowbeam::generate
