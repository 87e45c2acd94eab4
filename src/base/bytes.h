#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace lowbeam {

struct PlaceInFile {
  /// Absolute.
  std::string path;
  int64_t offset;
};

/// A span of memory that keeps its owner alive. Copies and slices share the memory.
class Bytes {
 public:
  Bytes() = default;

  /// Wraps memory that `owner` keeps alive. Without an owner, the caller must keep it alive.
  Bytes(void* data, int64_t size, std::shared_ptr<const void> owner = nullptr)
      : data_(static_cast<std::byte*>(data)), size_(size), owner_(std::move(owner)) {}

  /// Uninitialised and aligned to a cache line. Large blocks ask for huge pages.
  static Bytes allocate(int64_t size);
  static Bytes copy_of(std::string_view text);
  /// Maps the whole file, read-only.
  static Bytes map_file(const std::string& path);

  /// The same addresses, marked as device memory of a GPU. The host must not read or write them.
  Bytes on_gpu(int index) const {
    Bytes bytes = *this;
    bytes.gpu_ = index;
    return bytes;
  }
  std::optional<int> gpu() const { return gpu_ < 0 ? std::nullopt : std::optional(gpu_); }

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), static_cast<size_t>(size_)}; }

  /// Whether this is the only remaining copy or slice of its memory, so that nothing else can access it.
  bool is_unshared() const;

  /// Throws if the slice is out of bounds.
  Bytes slice(int64_t offset, int64_t size) const;

  bool is_mapped_file() const { return is_mapped_file_; }
  /// The file and offset of the bytes, if they are in a mapped file.
  std::optional<PlaceInFile> place() const;

  /// Asks the system to prefetch the pages of a mapped file in the background.
  void read_ahead() const;
  /// Takes the pages of a mapped file out of this process's resident memory. They can still be read afterwards.
  void give_back_pages() const;

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  std::shared_ptr<const void> owner_;
  int gpu_ = -1;
  bool is_mapped_file_ = false;
};

}  // namespace lowbeam
