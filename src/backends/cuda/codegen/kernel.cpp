#include "backends/cuda/codegen/kernel.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backends/cuda/runtime/context.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam::cuda {
namespace {

class KernelStep : public Step {
 public:
  explicit KernelStep(std::vector<Kernel> kernels) : kernels_(std::move(kernels)) {}

  Launch prepare(Context& context, const sym::Bindings& sizes) const override {
    const auto fits = [&](const Kernel& candidate) { return sizes.evaluate(candidate.condition) != 0; };
    const auto kernel = std::ranges::find_if(kernels_, fits);
    if (kernel == kernels_.end()) bug("no variant of {} fits these sizes", kernels_.front().source.name);
    std::vector<int64_t> numbers;
    for (const Kernel::Argument& argument : kernel->arguments) {
      const auto* address = std::get_if<Address>(&argument);
      const auto* size = address != nullptr ? &address->bytes : std::get_if<Expr>(&argument);
      numbers.push_back(size != nullptr ? sizes.evaluate(*size) : 0);
    }
    return {[kernel, numbers, function = context.gpu().function(kernel->source),
             threads = sizes.evaluate(kernel->threads)](const Frame& frame) {
      std::vector<int64_t> values = numbers;
      for (size_t i = 0; i < values.size(); ++i)
        values[i] += reinterpret_cast<intptr_t>(base_of(kernel->arguments[i], frame));
      function.launch(threads, kernel->block, values, frame.stream);
    }};
  }

 private:
  static const void* base_of(const Kernel::Argument& argument, const Frame& frame) {
    if (const auto* address = std::get_if<Address>(&argument)) return frame.buffers[address->buffer];
    const auto* fault = std::get_if<Kernel::FaultNumber>(&argument);
    return fault != nullptr ? frame.faults + fault->number : nullptr;
  }

  std::vector<Kernel> kernels_;
};

}  // namespace

void add_kernels(Lowering& lowering, std::vector<Kernel> kernels, plan::StepInfo info) {
  for (const Kernel& kernel : kernels) lowering.add_source(kernel.source);
  lowering.add(std::make_unique<KernelStep>(std::move(kernels)), std::move(info));
}

void add_kernel(Lowering& lowering, KernelWriter out, plan::StepInfo info) {
  Kernel kernel = std::move(out).finish(info.kernel);
  add_kernels(lowering, {std::move(kernel)}, std::move(info));
}

void add_kernel(Lowering& lowering, KernelWriter out, const plan::Task& task, std::string name, Expr flops) {
  plan::StepInfo info = plan::StepInfo::of(task, flops);
  info.kernel = std::move(name);
  add_kernel(lowering, std::move(out), std::move(info));
}

std::string_view type_name(DType dtype) {
  constexpr std::array kNames = {"bool8", "u8",  "i8",  "i16", "i32", "i64",    "f16",   "bf16",
                                 "f32",   "f64", "u16", "u32", "u64", "f8e4m3", "f8e5m2"};
  return kNames[static_cast<size_t>(dtype)];
}

std::string literal(Scalar value) {
  uint64_t bits = 0;
  std::memcpy(&bits, value.data(), size_of(value.dtype()));
  return fmt::format("from_bits<{}>({:#x}ULL /* {} */)", type_name(value.dtype()), bits, value.str());
}

void KernelWriter::add_line(const std::string& text) {
  depth_ -= text.starts_with('}') ? 1 : 0;
  body_ += std::string(text.starts_with('#') ? 0 : 2 * depth_, ' ') + text + "\n";
  depth_ += text.ends_with('{') ? 1 : 0;
}

std::string KernelWriter::parameter(std::string_view type, std::string_view stem, Kernel::Argument argument) {
  std::string name = fmt::format("{}{}", stem, parameters_.size());
  parameters_.push_back(fmt::format("{} {}", type, name));
  kernel_.arguments.push_back(argument);
  return name;
}

std::string KernelWriter::size(Expr expr) {
  if (expr.is_constant()) return std::to_string(expr.constant_term());
  if (!sizes_.contains(expr)) sizes_.emplace(expr, parameter("i64", "n", expr));
  return sizes_.at(expr);
}

std::string KernelWriter::fault(std::optional<Expr> size, bool wraps) {
  return parameter("Fault*", "fault", Kernel::FaultNumber{lowering_.add_fault(size, wraps)});
}

std::string KernelWriter::offset(std::span<const Expr> strides, const Indices& indices) {
  std::vector<std::string> terms;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (strides[axis] == 0) continue;
    terms.push_back(strides[axis] == 1 ? indices[axis] : indices[axis] + " * " + size(strides[axis]));
  }
  return terms.empty() ? "0" : join(terms, std::identity(), " + ");
}

std::string KernelWriter::pointer(const View& view, const Indices& indices, bool is_written) {
  const std::string element = fmt::format("{}{}", is_written ? "" : "const ", type_name(view.dtype));
  std::string name = fmt::format("{}{}", is_written ? "to" : "from", pointers_++);
  if (const std::optional<Scalar> constant = lowering_.constant_in(view)) {
    line("{} {}[1] = {{{}}};", element, name, literal(*constant));
    return name;
  }
  // With `__restrict__`, the compiler might move a load ahead of `follow_earlier_kernels`.
  const std::string base = parameter(element + "*", "p", lowering_.address_of(view));
  line("{}* const {} = {} + {};", element, name, base, offset(view.strides, indices));
  return name;
}

std::string KernelWriter::reading(const View& view, const Indices& indices) { return pointer(view, indices, false); }

std::string KernelWriter::writing(const View& view, const Indices& indices) { return pointer(view, indices, true); }

std::string KernelWriter::matrix(const View& view, const std::string& first) {
  const std::string row_stride = size(view.strides.end()[-2]);
  return fmt::format("matrix_at({}, {}, {})", first, row_stride, size(view.strides.back()));
}

KernelWriter::Indices KernelWriter::unravel(const std::string& position, std::span<const Expr> shape) {
  Indices indices(shape.size());
  const std::string rest = fmt::format("position{}", positions_++);
  // Dividing takes several times as long in 64 bits.
  const bool is_small = position == "blockIdx.x" || sym::product(shape).range().max <= UINT32_MAX;
  if (!shape.empty()) line("{} {} = {};", is_small ? "u32" : "u64", rest, position);
  for (size_t axis = shape.size(); axis-- > 0;) {
    indices[axis] = fmt::format("{}_{}", rest, axis);
    line("const i64 {} = {};", indices[axis],
         axis == 0 ? rest : fmt::format("pop_index({}, {})", rest, size(shape[axis])));
  }
  return indices;
}

KernelWriter::Indices KernelWriter::each_thread(std::span<const Expr> shape) {
  kernel_.threads = sym::product(shape);
  line("if (global_thread_id() >= {}) return;", size(kernel_.threads));
  return unravel("global_thread_id()", shape);
}

KernelWriter::Indices KernelWriter::each_team(std::span<const Expr> shape, int team, bool is_whole_block) {
  constexpr int kWarp = 32;
  kernel_.threads = sym::product(shape) * team;
  if (is_whole_block || team > kWarp) {
    kernel_.block = team;
    line("constexpr bool is_live = true;");
    return unravel("blockIdx.x", shape);
  }
  line("const bool is_live = global_thread_id() < {};", size(kernel_.threads));
  return unravel(fmt::format("is_live ? global_thread_id() / {} : 0", team), shape);
}

Kernel KernelWriter::finish(std::string_view name) && {
  constexpr size_t kMaxNameLength = 80;
  kernel_.source.name = fmt::format("lowbeam_{}", name.substr(0, kMaxNameLength));
  std::ranges::replace(kernel_.source.name, '+', '_');
  kernel_.source.text = fmt::format(
      "#include \"{}\"\n\nextern \"C\" __global__ void __launch_bounds__({}{}) {}({}) {{\n{}  "
      "follow_earlier_kernels();\n{}}}\n",
      header_, kernel_.block, bounds_, kernel_.source.name, join(parameters_, std::identity()), prologue_, body_);
  return std::move(kernel_);
}

// Every buffer starts at a multiple of 16 bytes.
Packing Packing::of(std::span<const View> views, int widest) {
  int64_t smallest = 16;
  std::vector<Expr> multiples;
  for (const View& view : views) {
    if (view.shape.empty() || view.strides.back() != 1) continue;
    smallest = std::min(smallest, size_of(view.dtype));
    multiples.insert(multiples.end(), {view.shape.back(), view.offset});
    multiples.insert(multiples.end(), view.strides.begin(), view.strides.end() - 1);
  }
  for (int width = std::min<int>(16 / smallest, widest); width > 1; width /= 2) {
    Expr remainders = 0;
    for (const Expr multiple : multiples) remainders = remainders + sym::mod(multiple, width);
    if (const Expr condition = sym::equal(remainders, 0); condition != 0) return {width, condition};
  }
  return {};
}

bool has_aligned_rows(const View& view) {
  const auto is_multiple = [&](Expr elements) { return is_aligned(elements, view.dtype); };
  return view.strides.back() == 1 && is_multiple(view.offset) && is_multiple(view.shape.back()) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_multiple);
}

// Up to four loads for each thread saturate memory bandwidth, and their values stay in registers between passes.
int team_for(int64_t packs) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(ceil_quotient(packs, 4), 1, 512))));
}

}  // namespace lowbeam::cuda
