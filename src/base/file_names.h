#pragma once

#include <algorithm>
#include <string_view>

namespace lowbeam {

/// `extension` is in lower case, with its dot. The path may have it in any case.
inline bool has_extension(std::string_view path, std::string_view extension) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; };
  return path.size() >= extension.size() &&
         std::ranges::equal(path.substr(path.size() - extension.size()), extension, {}, lower);
}

/// Whether macOS or Windows put this file beside the user's own, in a folder or an archive.
inline bool is_system_clutter(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.starts_with("._") || name == ".DS_Store" || name == "Thumbs.db" || name == "desktop.ini" ||
         path.starts_with("__MACOSX/");
}

}  // namespace lowbeam
