#include "base/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = 2 << 20;

std::shared_ptr<const void> own_mapping(void* start, int64_t size) {
  return {start, [size](void* mapping) { munmap(mapping, size); }};
}

/// The owner of the bytes of a mapped file.
struct MappedFile {
  std::shared_ptr<const void> mapping;
  std::string path;
};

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
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe with no writer must not hang
  if (file < 0) fail("cannot open the file: {}", std::strerror(errno));
  struct stat status {};
  const bool is_regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
  void* data =
      is_regular && status.st_size > 0 ? mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0) : nullptr;
  const int cause = errno;
  close(file);
  if (!is_regular) fail("this is {}, not a regular file", S_ISDIR(status.st_mode) ? "a directory" : "a pipe or device");
  if (data == nullptr) fail("the file is empty");
  if (data == MAP_FAILED) fail("cannot map the file: {}", std::strerror(cause));
  std::error_code no_working_folder;
  MappedFile owner{own_mapping(data, status.st_size), std::filesystem::absolute(path, no_working_folder)};
  Bytes bytes(data, status.st_size, std::make_shared<MappedFile>(std::move(owner)));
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
  return PlaceInFile{file->path, data_ - static_cast<const std::byte*>(file->mapping.get())};
}

void Bytes::read_ahead() const { advise(*this, MADV_WILLNEED); }

// Pages shared with a neighbour go too: the mapping is read-only, so they just come back when next read.
void Bytes::give_back_pages() const { advise(*this, MADV_DONTNEED); }

}  // namespace lowbeam
