#pragma once

#include <cstdint>
#include <string_view>

namespace lowbeam::formats {

enum class FileKind : uint8_t { kZip, kSafetensors, kNpy, kOnnx, kOldTorchSave, kPickle, kLfsPointer, kHtml, kUnknown };

/// Detects the format from the first bytes, never from the file's name.
FileKind kind_of(std::string_view content);

/// For a message about a file that is not what was asked for: "an HTML page, perhaps from a failed download".
std::string_view describe(FileKind kind);

}  // namespace lowbeam::formats
