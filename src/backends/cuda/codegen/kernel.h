// Kernels that lowbeam writes itself.
#pragma once

#include <fmt/core.h>

#include <string>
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
  /// It suits the sizes for which this holds.
  Expr condition = 1;
};

/// Adds a step that runs the first of these kernels that suits a call's sizes.
void add_kernels(Lowering& lowering, std::vector<Kernel> kernels, plan::StepInfo info);

/// The device headers' name for a dtype's elements.
std::string_view type_name(DType dtype);
std::string literal(Scalar value);

/// Writes one kernel. Whatever varies between calls becomes a parameter, and so do all addresses, so that layers of
/// the same shape come out as the same text. Nothing that the user named ever gets into it.
class KernelWriter {
 public:
  using Indices = std::vector<std::string>;

  /// `header` is the file of `codegen/device` that it needs.
  KernelWriter(Lowering& lowering, std::string_view header) : lowering_(lowering), header_(header) {}

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    add_line(fmt::format(format, std::forward<Args>(args)...));
  }

  // Each of these gives an expression.
  std::string size(Expr expr);
  std::string fault(std::optional<Expr> size = std::nullopt, bool wraps = false);
  /// A pointer to where the view has these indices along its leading axes. What is read is never written meanwhile.
  std::string reading(const View& view, const Indices& indices);
  std::string writing(const View& view, const Indices& indices);
  std::string offset(std::span<const Expr> strides, const Indices& indices);

  /// Declares the indices that `position`, an expression of a number below the shape's count, stands for.
  Indices unravel(const std::string& position, std::span<const Expr> shape);
  /// With a thread for each element of the shape.
  Indices each_thread(std::span<const Expr> shape);
  /// With a team for each. The last block may have teams to spare, for which `is_live` is false.
  Indices each_team(std::span<const Expr> shape, int team, bool is_whole_block = false);

  /// `name` is for profilers, and is made of operations' names.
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
  std::string body_;
  int depth_ = 1;
  int pointers_ = 0;
};

/// Adds a step that runs this one kernel, and names the kernel after it.
void add_kernel(Lowering& lowering, KernelWriter out, plan::StepInfo info);
/// The same, for one of the several kernels that a task needs.
void add_kernel(Lowering& lowering, KernelWriter out, const plan::Task& task, std::string name);

/// How many elements a thread can move at once along the last axis of all these views that are dense there, and a
/// condition on the sizes for that. It is 1 if they can never be aligned.
struct Packing {
  int width = 1;
  Expr condition = 1;

  static Packing of(std::span<const View> views, int widest = 8);
};

/// How many threads share a row of at most so many packs.
int team_for(int64_t packs);

}  // namespace lowbeam::cuda
