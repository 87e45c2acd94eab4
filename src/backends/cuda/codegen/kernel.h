// Generates the CUDA C++ source of lowbeam's own kernels.
#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "backends/cuda/steps/lowering.h"

namespace lowbeam::cuda {

using plan::View;
using sym::Expr;

inline constexpr int kBlock = 256;

struct Kernel {
  struct FaultNumber {
    int number;
  };
  using Argument = std::variant<Address, Expr, FaultNumber>;

  Source source;
  std::vector<Argument> arguments;
  Expr threads;
  int block = kBlock;
  /// The kernel is valid for the sizes at which this holds.
  Expr condition = 1;
};

/// Adds a step that runs the first of these kernels whose condition holds for a call's sizes.
void add_kernels(Lowering& lowering, std::vector<Kernel> kernels, plan::StepInfo info);

/// The device headers' name for a dtype's elements.
std::string_view type_name(DType dtype);
std::string literal(Scalar value);

/// Writes the source of one kernel. Dynamic sizes and all addresses become parameters, so that layers of the same shape
/// get the same source. No name that the user chose appears in the source.
class KernelWriter {
 public:
  using Indices = std::vector<std::string>;

  /// `header` is the file in `codegen/device` that the kernel includes.
  KernelWriter(Lowering& lowering, std::string_view header) : lowering_(lowering), header_(header) {}

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    add_line(fmt::format(format, std::forward<Args>(args)...));
  }

  // Each of these returns an expression of CUDA C++.
  std::string size(Expr expr);
  std::string fault(std::optional<Expr> size = std::nullopt, bool wraps = false);
  /// A pointer to the view's element at these leading indices. Memory from `reading` must not be written.
  std::string reading(const View& view, const Indices& indices);
  std::string writing(const View& view, const Indices& indices);
  /// A `Matrix` over the view's last two axes. `first` comes from `reading` or `writing`.
  std::string matrix(const View& view, const std::string& first);
  std::string offset(std::span<const Expr> strides, const Indices& indices);

  /// Declares and returns the indices into `shape` for `position`, an expression for a flat index.
  Indices unravel(const std::string& position, std::span<const Expr> shape);
  /// Launches one thread for each element of the shape, and returns the thread's indices.
  Indices each_thread(std::span<const Expr> shape);
  /// Launches one team for each element of the shape. The last block may have spare teams, in which `is_live` is false.
  Indices each_team(std::span<const Expr> shape, int team, bool is_whole_block = false);

  /// Lets the compiler spend registers on having many loads in flight, for a kernel that has few blocks.
  void favour_latency() { bounds_ = ", 2"; }

  /// Lets the lines so far run while earlier kernels still do. They may prefetch, but neither read, write nor return.
  void end_prologue() { prologue_ = std::exchange(body_, ""); }

  /// `name` appears in profilers, and consists of the names of operations.
  Kernel finish(std::string_view name) &&;

 private:
  void add_line(const std::string& text);
  std::string parameter(std::string_view type, std::string_view stem, Kernel::Argument argument);
  std::string pointer(const View& view, const Indices& indices, bool is_written);

  Lowering& lowering_;
  std::string_view header_;
  Kernel kernel_{};
  std::vector<std::string> parameters_;
  std::unordered_map<Expr, std::string> sizes_;
  std::string_view bounds_;
  std::string prologue_;
  std::string body_;
  int depth_ = 1;
  int pointers_ = 0;
  int positions_ = 0;
};

/// Adds a step that runs this one kernel, which is named after `info.kernel`.
void add_kernel(Lowering& lowering, KernelWriter out, plan::StepInfo info);
/// The same, for a kernel that is not named after its task.
void add_kernel(Lowering& lowering, KernelWriter out, const plan::Task& task, std::string name, Expr flops = 0);

/// The vector width: how many elements a thread can move at once along the last axis, in every view that is contiguous
/// there. `condition` on the sizes ensures alignment. The width is 1 if the views can never be aligned.
struct Packing {
  int width = 1;
  Expr condition = 1;

  static Packing of(std::span<const View> views, int widest = 8);
};

/// Whether this many elements are a multiple of 16 bytes, at all sizes.
inline bool is_aligned(Expr elements, DType dtype) { return sym::mod(elements * size_of(dtype), 16) == 0; }

/// Whether the view's rows are dense, and both start and end at multiples of 16 bytes.
bool has_aligned_rows(const View& view);

/// The number of threads that should share a row of at most `packs` packs.
int team_for(int64_t packs);

}  // namespace lowbeam::cuda
