#include "base/bytes.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/checked.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/text.h"

namespace lowbeam {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = 2 << 20;

std::shared_ptr<const void> own_mapping(void* start, int64_t size) {
  return {start, [size](void* mapping) { munmap(mapping, size); }};
}

void advise(const Bytes& bytes, int advice) {
  if (!bytes.is_mapped_file() || bytes.size() == 0) return;
  const auto into_page = static_cast<int64_t>(reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE));
  madvise(bytes.data() - into_page, bytes.size() + into_page, advice);
}

int64_t distance_to_multiple(const void* address, int64_t multiple) {
  return static_cast<int64_t>((0 - reinterpret_cast<uintptr_t>(address)) % multiple);
}

}  // namespace

Bytes Bytes::allocate(int64_t size) {
  if (size < 2 * kHugePage) {
    if (void* data = std::aligned_alloc(kCacheLine, round_up(std::max<int64_t>(size, 1), kCacheLine))) {
      return {data, size, std::shared_ptr<void>(data, &std::free)};
    }
  } else {
    const int64_t padded = checked_add(size, kHugePage);
    void* start = mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start != MAP_FAILED) {
      void* data = static_cast<std::byte*>(start) + distance_to_multiple(start, kHugePage);
#ifdef MADV_HUGEPAGE
      madvise(data, size, MADV_HUGEPAGE);
#endif
      return {data, size, own_mapping(start, padded)};
    }
  }
  fail("out of memory: cannot allocate {}", in_byte_units(size));
}

Bytes Bytes::copy_of(std::string_view text) {
  Bytes bytes = allocate(std::ssize(text));
  text.copy(reinterpret_cast<char*>(bytes.data()), text.size());
  return bytes;
}

Bytes Bytes::map_file(const std::string& path) {
  const auto file = std::make_shared<MappedFile>(path);
  Bytes bytes(file->data(), file->size(), file);
  bytes.is_mapped_file_ = true;
  return bytes;
}

bool Bytes::is_unshared() const {
  if (owner_.use_count() != 1) return false;
  std::atomic_thread_fence(std::memory_order_acquire);  // the last other owner may have been in another thread
  return true;
}

Bytes Bytes::slice(int64_t offset, int64_t size) const {
  if (offset < 0 || size < 0 || offset > size_ || size > size_ - offset) {
    fail("the data is truncated: {} bytes are needed at offset {}, but it ends at {}", size, offset, size_);
  }
  Bytes part = *this;
  part.data_ += offset;
  part.size_ = size;
  return part;
}

std::optional<PlaceInFile> Bytes::place() const {
  if (!is_mapped_file_) return std::nullopt;
  const auto* file = static_cast<const MappedFile*>(owner_.get());
  return PlaceInFile{file->path(), data_ - file->data()};
}

void Bytes::read_ahead() const { advise(*this, MADV_WILLNEED); }

// This also drops pages shared with a neighbour. The mapping is read-only, so they fault back in when next read.
void Bytes::give_back_pages() const { advise(*this, MADV_DONTNEED); }

}  // namespace lowbeam
