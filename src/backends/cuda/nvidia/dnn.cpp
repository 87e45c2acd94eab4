#include "backends/cuda/nvidia/dnn.h"

#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "backends/cuda/nvidia/driver.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/disk_cache.h"

namespace lowbeam::cuda {
namespace {

const Library& cudnn() {
  static const Library library(fmt::format("libcudnn.so.{}", CUDNN_MAJOR),
                               fmt::format("install PyTorch for CUDA {0}, or nvidia-cudnn-cu{0}", kCudaMajor));
  return library;
}

const std::string kRuntimeFile = fmt::format("libcudart.so.{}", kCudaMajor);

const Library& runtime() {
  static const Library library = from_toolkit("cudart");
  return library;
}

/// Replaces `dlopen` in cuDNN's front end, whose search ignores wheels and fails if it finds two CUDA versions.
void* open_for_front_end(std::string_view file) {
  if (file == kRuntimeFile) return runtime().handle();
  return file.starts_with("libcuda.so") ? driver().handle() : nullptr;
}

/// The last status of this thread that says more than that cuDNN does not support something.
thread_local cudnnStatus_t last_failure = CUDNN_STATUS_SUCCESS;

/// Some statuses of that category say that the installation is broken.
bool means_unsupported(cudnnStatus_t status) {
  constexpr std::array kBroken = {
      CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER, CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART,
      CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING, CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE};
  return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED && std::ranges::count(kBroken, status) == 0;
}

cudnnStatus_t finalize_noting_failure(cudnnBackendDescriptor_t descriptor) {
  const cudnnStatus_t status = LOWBEAM_FROM(cudnn(), cudnnBackendFinalize)(descriptor);
  if (status != CUDNN_STATUS_SUCCESS && !means_unsupported(status)) last_failure = status;
  return status;
}

/// Replaces `dlsym` in the front end, which keeps the back end's statuses to itself.
void* find_for_front_end(void* library, const char* name) {
  return std::string_view(name) == "cudnnBackendFinalize" ? reinterpret_cast<void*>(finalize_noting_failure)
                                                          : dlsym(library, name);
}

}  // namespace
}  // namespace lowbeam::cuda

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define dlopen(file, mode) lowbeam::cuda::open_for_front_end(file)
#define dlsym(library, name) lowbeam::cuda::find_for_front_end(library, name)
#include <cudnn_frontend.h>
#undef dlopen
#undef dlsym

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace lowbeam::cuda {
namespace {

namespace fe = cudnn_frontend;
using Graph = std::shared_ptr<fe::graph::Graph>;

constexpr int64_t kMaxDnnWorkspace = 256 << 20;

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail("{} failed: {}", call, LOWBEAM_FROM(cudnn(), cudnnGetErrorString)(status));
}

/// The front end reports some errors by returning them and others by throwing.
fe::error_t outcome_of(const auto& call) {
  try {
    return call();
  } catch (const std::exception& error) {
    return {fe::error_code_t::CUDNN_BACKEND_API_FAILED, error.what()};
  }
}

fe::DataType_t native(DType dtype) {
  if (is_integer(dtype)) return dtype == DType::kI32 ? fe::DataType_t::INT32 : fe::DataType_t::INT64;
  if (dtype == DType::kF32) return fe::DataType_t::FLOAT;
  return dtype == DType::kF16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
}

Graph graph_for(DType dtype) {
  Graph graph = std::make_shared<fe::graph::Graph>();
  graph->set_io_data_type(native(dtype))
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  return graph;
}

int64_t id_of(size_t operand) { return static_cast<int64_t>(operand) + 1; }

fe::graph::Tensor_attributes& describe(fe::graph::Tensor_attributes& tensor, const Strided& array, size_t operand) {
  return tensor.set_uid(id_of(operand))
      .set_data_type(native(array.dtype))
      .set_dim(array.sizes)
      .set_stride(array.strides);
}

auto add_input(const Graph& graph, const Strided& array, size_t operand) {
  fe::graph::Tensor_attributes tensor;
  return graph->tensor(describe(tensor, array, operand));
}

/// Releases of cuDNN differ in which step rejects a graph. The step must have met no worse status on its way.
bool is_refusal(const fe::error_t& outcome) {
  using enum fe::error_code_t;
  constexpr std::array kCodes = {GRAPH_NOT_SUPPORTED, UNSUPPORTED_GRAPH_FORMAT, HEURISTIC_QUERY_FAILED,
                                 GRAPH_EXECUTION_PLAN_CREATION_FAILED};
  const bool says_so =
      std::ranges::count(kCodes, outcome.code) != 0 || outcome.err_msg.find("NOT_SUPPORTED") != std::string::npos;
  return says_so && last_failure == CUDNN_STATUS_SUCCESS;
}

/// Gives the graph a plan, unless cuDNN refuses it.
std::optional<Refusal> make_plan(const Graph& graph, const std::shared_ptr<void>& handle,
                                 const std::vector<fe::NumericalNote_t>& excluded) {
  const std::array<std::function<fe::error_t()>, 5> steps = {
      [&] { return graph->validate(); },
      [&] { return graph->build_operation_graph(static_cast<cudnnHandle_t>(handle.get())); },
      [&] {
        return graph->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
      },
      [&] {
        return graph->deselect_numeric_notes(excluded)
            .deselect_workspace_greater_than(kMaxDnnWorkspace)
            .check_support();
      },
      [&] { return graph->build_plans(); }};
  for (const auto& step : steps) {
    last_failure = CUDNN_STATUS_SUCCESS;
    const fe::error_t outcome = outcome_of(step);
    if (outcome.code == fe::error_code_t::OK) continue;
    const std::string reason = printable(outcome.err_msg);
    if (is_refusal(outcome)) return Refusal{"cuDNN does not support it: " + reason};
    const std::string status = last_failure == CUDNN_STATUS_SUCCESS
                                   ? ""
                                   : fmt::format(" with {}", LOWBEAM_FROM(cudnn(), cudnnGetErrorString)(last_failure));
    fail("cuDNN failed{} while it planned: {}; CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=stderr shows more", status,
         reason);
  }
  return std::nullopt;
}

Solution solution_of(const Graph& graph, const std::shared_ptr<void>& handle) {
  const auto start = [graph, handle](std::span<void* const> operands, void* scratch, Stream stream) {
    auto* own = static_cast<cudnnHandle_t>(handle.get());
    check(LOWBEAM_FROM(cudnn(), cudnnSetStream)(own, native(stream)), "cudnnSetStream");
    std::unordered_map<int64_t, void*> addresses;
    for (size_t i = 0; i < operands.size(); ++i) addresses[id_of(i)] = operands[i];
    const fe::error_t outcome = outcome_of([&] { return graph->execute(own, addresses, scratch); });
    if (outcome.is_bad()) fail("cuDNN failed: {}", printable(outcome.err_msg));
  };
  return {graph->get_workspace_size(), start};
}

Graph attention_graph(const AttentionProblem& problem) {
  Graph graph = graph_for(problem.result.dtype);
  const auto table = [&](DType dtype, int64_t count, size_t operand) {
    return add_input(graph, {dtype, {count, 1, 1, 1}, {1, 1, 1, 1}}, operand);
  };
  const int64_t batch = problem.result.sizes[0];
  fe::graph::SDPA_attributes settings;
  settings.set_generate_stats(false).set_attn_scale(std::bit_cast<float>(problem.scale));
  if (problem.is_causal) settings.set_causal_mask(true);
  if (problem.is_ragged) {
    settings.set_padding_mask(true)
        .set_seq_len_q(table(DType::kI32, batch, 4))
        .set_seq_len_kv(table(DType::kI32, batch, 5));
  }
  const auto place = [&](auto tensor, size_t operand) {
    if (problem.is_ragged) tensor->set_ragged_offset(table(DType::kI64, batch + 1, 6 + operand));
    return tensor;
  };
  const auto [result, no_statistics] =
      graph->sdpa(place(add_input(graph, problem.queries, 1), 1), place(add_input(graph, problem.keys, 2), 2),
                  place(add_input(graph, problem.values, 3), 3), settings);
  describe(*place(result, 0), problem.result, 0).set_output(true);
  return graph;
}

/// Serialized plans, with their kernels. A plan that cannot be kept or restored costs only the time to make it again.
class KeptPlans {
 public:
  /// Returns null if there is none.
  Graph restore(const std::string& name, const std::shared_ptr<void>& handle) {
    const std::lock_guard lock(mutex_);
    const formats::DiskCache cache("kernels");
    const std::optional<std::string> bytes = plans_.contains(name) ? plans_.at(name) : cache.read(name);
    if (!bytes) return nullptr;
    cache.note_use(name);
    const OwnStream idle;  // the front end warms the plan up by capturing it
    auto* own = static_cast<cudnnHandle_t>(handle.get());
    check(LOWBEAM_FROM(cudnn(), cudnnSetStream)(own, native(idle.get())), "cudnnSetStream");
    Graph graph = std::make_shared<fe::graph::Graph>();
    const std::vector<uint8_t> data(bytes->begin(), bytes->end());
    const fe::error_t outcome = outcome_of([&] { return graph->deserialize(own, data); });
    check(LOWBEAM_FROM(cudnn(), cudnnSetStream)(own, nullptr), "cudnnSetStream");
    return outcome.is_good() ? graph : nullptr;
  }

  void keep(const std::string& name, const Graph& graph) {
    std::vector<uint8_t> data;
    if (outcome_of([&] { return graph->serialize(data); }).is_bad()) return;
    const std::lock_guard lock(mutex_);
    formats::DiskCache("kernels").write(name, plans_[name].assign(data.begin(), data.end()));
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> plans_;
};

}  // namespace

Dnn::Dnn(std::string gpu_name, bool allows_tf32) : gpu_name_(std::move(gpu_name)), allows_tf32_(allows_tf32) {
  static std::once_flag once;
  std::call_once(once, [] {
    runtime();
    nvrtc();
    fe::cudnn_dlhandle = cudnn().handle();
  });
  cudnnHandle_t handle = nullptr;
  check(LOWBEAM_FROM(cudnn(), cudnnCreate)(&handle), "cudnnCreate");
  handle_.reset(handle, LOWBEAM_FROM(cudnn(), cudnnDestroy));
}

Answer Dnn::solve(const AttentionProblem& problem) const {
  static KeptPlans kept;
  std::string key = fmt::format("cuDNN {} {} {}: attention {} {} {}", LOWBEAM_FROM(cudnn(), cudnnGetVersion)(),
                                CUDNN_FRONTEND_VERSION, gpu_name_, problem.scale, problem.is_causal, problem.is_ragged);
  for (const Strided& array : {problem.result, problem.queries, problem.keys, problem.values}) {
    key += fmt::format(" {}{}{}", name_of(array.dtype), bracketed(array.sizes), bracketed(array.strides));
  }
  const std::string name = formats::DiskCache::name_for(key);
  if (const Graph restored = kept.restore(name, handle_)) return solution_of(restored, handle_);
  const Graph graph = attention_graph(problem);
  if (std::optional<Refusal> refusal = make_plan(graph, handle_, {})) return *refusal;
  kept.keep(name, graph);
  return solution_of(graph, handle_);
}

Answer Dnn::solve(const ConvolutionProblem& problem) const {
  const Graph graph = graph_for(problem.result.dtype);
  fe::graph::Conv_fprop_attributes window;
  window.set_pre_padding(problem.before).set_post_padding(problem.after);
  window.set_stride(problem.stride).set_dilation(problem.dilation);
  const auto result =
      graph->conv_fprop(add_input(graph, problem.input, 1), add_input(graph, problem.filters, 2), window);
  describe(*result, problem.result, 0).set_output(true);

  using enum fe::NumericalNote_t;
  std::vector excluded = {DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, NONDETERMINISTIC};
  if (problem.result.dtype == DType::kF32 && !allows_tf32_) excluded.push_back(TENSOR_CORE);
  if (std::optional<Refusal> refusal = make_plan(graph, handle_, excluded)) return *refusal;
  return solution_of(graph, handle_);
}

}  // namespace lowbeam::cuda
