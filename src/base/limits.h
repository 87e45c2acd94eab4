// Resource limits on untrusted files. Each is well above what real models need. docs/files.md lists them for users.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/tensor.h"

namespace lowbeam {

struct Limit {
  int64_t max;
  std::string_view unit;
  std::string_view remedy;

  /// Throws "`subject` has 17 axes, and the limit is 16; ..." if the amount is too large.
  void check(int64_t amount, std::string_view subject) const {
    if (amount > max) refuse(amount, subject);
  }
  [[noreturn]] void refuse(int64_t amount, std::string_view subject) const;
  /// For a quantity that is checked as it grows, so that its total is never known.
  [[noreturn]] void refuse(std::string_view subject) const;
};

namespace limits {

inline constexpr std::string_view kSaveAgain = "the file is probably damaged, so save it again";
inline constexpr std::string_view kSplitModel = "export the model in parts";
inline constexpr std::string_view kFixSizes = "make some of its sizes static";

// Files

inline constexpr Limit kFileSize{4'000'000'000'000, "bytes", "split the weights into shards"};
/// JSON and graph text.
inline constexpr Limit kTextSize{1'000'000'000, "bytes", kSplitModel};
inline constexpr Limit kNameLength{4096, "bytes", "choose shorter names"};
/// The items of one JSON list or object, the entries of an archive, and the tensors and storages of a pickle.
inline constexpr Limit kItems{1'000'000, "items", kSplitModel};
inline constexpr Limit kPickleLength{8'000'000, "instructions", "save the program with torch 2.9 or later"};
/// Applies to everything that is parsed recursively, so that no file can exhaust the stack.
inline constexpr Limit kNesting{256, "levels of nesting", kSaveAgain};

/// Deflate reaches 1,032 to 1 on zeros. Weights stay below 2 to 1, and heavily pruned ones below 20.
constexpr Limit inflated_size(int64_t archive_size) {
  return {128'000'000 + 32 * archive_size, "bytes", "save it without compression"};
}

// Tensors

inline constexpr Limit kRank{kMaxRank, "axes", "merge some of them"};
/// An empty axis counts as 1. Neither a stride nor a size in bytes can then overflow.
inline constexpr Limit kElements{int64_t{1} << 48, "elements", "check its sizes"};

// Programs

/// The calls of a subgraph count each time that it is imported.
inline constexpr Limit kCalls{500'000, "operator calls", kSplitModel};
/// Each item of a list counts.
inline constexpr Limit kArguments{5'000'000, "arguments", kSplitModel};
inline constexpr Limit kNodes{2'000'000, "nodes", kSplitModel};
inline constexpr Limit kViewChain{4096, "views, one of another", "clone it on the way"};
/// A transposed convolution whose window is not a multiple of its stride becomes one convolution per stride phase.
inline constexpr Limit kPhases{16'384, "positions", "make the window a multiple of it"};

// Size expressions

inline constexpr Limit kTerms{1024, "terms", kFixSizes};
inline constexpr Limit kDegree{64, "factors in one term", kFixSizes};
inline constexpr Limit kExpressionLength{1'000'000, "characters", kFixSizes};
/// The text of one division, remainder, minimum, maximum or comparison, with its operands.
inline constexpr Limit kOperationLength{16'384, "characters", kFixSizes};
/// The total for one file. `sym::WorkLimit` defines a step.
inline constexpr Limit kSizeWork{20'000'000, "steps", kFixSizes};

}  // namespace limits
}  // namespace lowbeam
