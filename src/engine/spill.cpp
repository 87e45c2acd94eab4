#include "engine/spill.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam {
namespace {

constexpr int64_t kAlignment = 64;

/// A temporary file. A mapping of it stays valid after it is removed.
class SpillFile {
 public:
  SpillFile() {
    const char* chosen = std::getenv("TMPDIR");
    folder_ = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";  // /tmp is often itself in memory
    path_ = folder_ + "/lowbeam-weights-XXXXXX";
    descriptor_ = mkstemp(path_.data());
    if (descriptor_ < 0) fail_to_write();
  }
  ~SpillFile() {
    unlink(path_.c_str());
    close(descriptor_);
  }
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;

  /// Returns the offset of the data in the file.
  int64_t append(std::string_view data) {
    const int64_t offset = round_up(size_, kAlignment);
    for (size_ = offset; !data.empty();) {
      const ssize_t written = pwrite(descriptor_, data.data(), data.size(), size_);
      if (written < 0 && errno == EINTR) continue;
      if (written < 0) fail_to_write();
      data.remove_prefix(written);
      size_ += written;
    }
    return offset;
  }

  Bytes map() const { return Bytes::map_file(path_); }

 private:
  [[noreturn]] void fail_to_write() const {
    fail("under a memory limit, weights that are in no file are written to {}, which failed: {}; set TMPDIR",
         in_quotes(folder_), std::strerror(errno));
  }

  std::string folder_;
  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
};

}  // namespace

ir::Weights spilled(ir::Weights weights) {
  constexpr int64_t kTiny = 1 << 16;
  std::vector<Tensor*> in_memory;
  int64_t total = 0;
  for (auto& [name, tensor] : weights) {
    if (tensor.count() == 0) tensor = tensor.copy();
    if (tensor.count() == 0 || tensor.bytes().is_mapped_file()) continue;
    in_memory.push_back(&tensor);
    total = checked_add(total, tensor.dense_size());
  }
  if (total <= kTiny) {
    for (Tensor* tensor : in_memory) *tensor = tensor->copy();
    return weights;
  }
  SpillFile file;
  std::vector<int64_t> offsets;
  offsets.reserve(in_memory.size());
  for (const Tensor* tensor : in_memory) offsets.push_back(file.append(tensor->dense().bytes().text()));
  const Bytes mapped = file.map();
  for (size_t i = 0; i < in_memory.size(); ++i) {
    Tensor& tensor = *in_memory[i];
    tensor = {tensor.dtype(), tensor.shape(), mapped.slice(offsets[i], tensor.dense_size())};
  }
  return weights;
}

}  // namespace lowbeam
