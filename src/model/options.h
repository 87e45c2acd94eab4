// The options of a compilation. The command's flags, Python's keywords and the C API's settings all come from the table
// in options.cpp, so a new option needs a field here, a row there, and the code that reads the field.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "backends/cpu/threads/borrowed_threads.h"
#include "base/tensor.h"

namespace lowbeam {

/// How an engine fits into a framework that runs the rest of the model. Only a binding sets these, never a user.
struct Embedding {
  /// The graph is one part of a model, so `keep_float32` may name modules that are in other parts.
  bool is_part = false;
  /// On the CPU, packed weights are shared with all other engines that set this. The engine then keeps no other form of
  /// its weights, so they can be neither saved nor replaced.
  bool shares_weights = false;
  cpu::BorrowedThreads borrowed_threads{};
};

/// For each of some calls of a model, its inputs.
using Calls = std::vector<std::vector<Tensor>>;

/// Each field is described by its row of `option_table`. An empty string means that the option is not set.
struct CompileOptions {
  std::vector<std::string> weights{};
  bool partial_weights = false;
  std::string precision{};
  std::vector<std::string> keep_float32{};
  std::string quantize{};
  std::vector<std::string> calibration{};
  std::vector<std::string> sizes{};

  std::string target{};
  std::string device{};
  std::optional<int64_t> threads{};
  bool tf32 = false;
  std::optional<int64_t> memory_limit{};
  bool keep_example = false;

  std::optional<int64_t> cache_limit{};
  std::string cache_dtype{};
  bool no_prefix_reuse = false;

  std::vector<std::string> decompose{};
  std::optional<int64_t> opset{};
  std::string runtime{};
  std::vector<std::string> input_names{};
  std::vector<std::string> output_names{};
  bool named_outputs = false;
  bool external_data = false;
  std::string parameters{};

  // The rest has no row, as only a binding can set it.
  Embedding embedding{};
  /// Calls to calibrate with, beside those in the files of `calibration`.
  Calls calibration_calls{};
  /// Is told of each small step of long work, on the thread that compiles. It may throw to stop the work.
  std::function<void(const std::string& step)> on_progress{};

  /// Sets the named option from text, or appends to it if it is a list. Throws at an unknown name or a bad value.
  void set(std::string_view name, std::string_view value);

  /// The number of the GPU that `device` or `target` asks for, or nothing for the CPU.
  std::optional<int> gpu() const;
  /// `threads`, or else the number of processors that the process may use.
  int thread_count() const;
  bool calibrates() const { return !calibration.empty() || !calibration_calls.empty(); }
  void report(const std::string& step) const {
    if (on_progress) on_progress(step);
  }
};

/// What a target produces. These are bits, so that one value can stand for several kinds.
enum TargetKinds : uint16_t {
  kCpuEngine = 1 << 0,
  kCudaEngine = 1 << 1,
  kEngineFile = 1 << 2,
  kStandardOnnxFile = 1 << 3,
  kQonnxFile = 1 << 4,
  kLinalgFile = 1 << 5,
  kStableHloFile = 1 << 6,
  kTosaFile = 1 << 7,
  kFxGraph = 1 << 8,
  /// Not a target, but a use of an engine that has options of its own.
  kGenerator = 1 << 9,
  kOnnxFile = kStandardOnnxFile | kQonnxFile,
  kMlirFile = kLinalgFile | kStableHloFile | kTosaFile,
  kAnyEngine = kCpuEngine | kCudaEngine,
  kAnyFile = kEngineFile | kOnnxFile | kMlirFile,
  kAnyTarget = kAnyEngine | kAnyFile | kFxGraph,
};

/// A row of the table of options.
struct Option {
  /// How a value is written. A flag is "true" or "false", and a number of bytes may have a unit, as in "4GB".
  /// Each of a list of sizes is "NAME=NUMBER".
  enum class Type : uint8_t { kFlag, kInteger, kBytes, kText, kPath, kNames, kPaths, kSizes };
  using Field = std::variant<bool CompileOptions::*, std::optional<int64_t> CompileOptions::*,
                             std::string CompileOptions::*, std::vector<std::string> CompileOptions::*>;

  std::string_view name;
  Field field;
  Type type;
  /// The `TargetKinds` for which it has a meaning. For any other target, setting it is an error.
  unsigned targets;
  std::string_view help;
  /// A valid value, or one item of a list.
  std::string_view example = "true";
  /// It changes the graph or the weights, so its effect is stored in an engine file.
  bool changes_model = false;
  /// Throws if the option's value is not valid.
  void (*check)(const CompileOptions&) = nullptr;

  /// Whether it differs from its default.
  bool is_set(const CompileOptions& options) const;
};

std::span<const Option> option_table();

/// Returns "cpu" or "cuda:N".
std::string name_of_device(std::optional<int> gpu);

}  // namespace lowbeam
