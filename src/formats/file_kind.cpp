#include "formats/file_kind.h"

#include <algorithm>

namespace lowbeam::formats {

FileKind kind_of(std::string_view content) {
  // A safetensors file starts with its header's length, which could match any of the short magic numbers below.
  if (content.size() > 9 && content.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) return FileKind::kSafetensors;
  if (content.starts_with("PK")) return FileKind::kZip;
  if (content.starts_with("\x93NUMPY")) return FileKind::kNpy;
  if (content.starts_with("version https://git-lfs")) return FileKind::kLfsPointer;
  if (content.starts_with('\x80')) {
    constexpr std::string_view kTorchMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    return content.substr(0, 32).find(kTorchMagic) == std::string_view::npos ? FileKind::kPickle
                                                                             : FileKind::kOldTorchSave;
  }
  if (content.starts_with('\x08') && content.size() > 2 && content[1] > 0 && content[1] < 32) return FileKind::kOnnx;
  content.remove_prefix(std::min(content.find_first_not_of(" \t\r\n"), content.size()));
  return content.starts_with('<') ? FileKind::kHtml : FileKind::kUnknown;
}

std::string_view describe(FileKind kind) {
  switch (kind) {
    case FileKind::kZip: return "a zip archive";
    case FileKind::kSafetensors: return "a safetensors file, which holds tensors and no graph";
    case FileKind::kNpy: return "a single NumPy array without a name";
    case FileKind::kOnnx: return "an ONNX model";
    case FileKind::kOldTorchSave: return "what torch.save wrote before torch 1.6 (torch.load reads it)";
    case FileKind::kPickle: return "a Python pickle";
    case FileKind::kLfsPointer: return "a Git LFS pointer ('git lfs pull' fetches the file itself)";
    case FileKind::kHtml: return "an HTML page, perhaps from a failed download";
    case FileKind::kUnknown: break;
  }
  return "in no format that lowbeam knows";
}

}  // namespace lowbeam::formats
