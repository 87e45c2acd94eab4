// Simulates the part of cuDNN's backend API that its front end uses. A single engine accepts every graph.
#include <algorithm>
#include <sstream>

#include "simulator/descriptor.h"
#include "simulator/machine.h"

namespace lowbeam::simulator {
namespace {

Descriptor& of(cudnnBackendDescriptor_t handle) { return *static_cast<Descriptor*>(handle); }

cudaStream_t& stream_of(cudnnHandle_t handle) { return *reinterpret_cast<cudaStream_t*>(handle); }

size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  const bool is_wide =
      type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  return is_wide ? 8 : 4;
}

bool is_one_of(cudnnBackendAttributeName_t attribute, std::initializer_list<cudnnBackendAttributeName_t> names) {
  return std::ranges::count(names, attribute) != 0;
}

}  // namespace

// clang-format off
SIMULATED size_t cudnnGetVersion() { return CUDNN_VERSION; }
SIMULATED const char* cudnnGetErrorString(cudnnStatus_t) { return "a simulated error"; }
SIMULATED void cudnnGetLastErrorString(char* message, size_t) { *message = 0; }
SIMULATED cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return delete &stream_of(handle), CUDNN_STATUS_SUCCESS; }
SIMULATED cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) { return stream_of(handle) = stream, CUDNN_STATUS_SUCCESS; }
SIMULATED cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) { return *stream = stream_of(handle), CUDNN_STATUS_SUCCESS; }
SIMULATED cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) { return delete &of(handle), CUDNN_STATUS_SUCCESS; }
// clang-format on

SIMULATED cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(new cudaStream_t());
  return has_context() ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_INITIALIZED;
}

SIMULATED cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                                     cudnnBackendDescriptor_t* handle) {
  *handle = new Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

SIMULATED cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t attribute,
                                                 cudnnBackendAttributeType_t type, int64_t count, const void* items) {
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    of(handle).values[attribute].assign(static_cast<const char*>(items), count * size_of(type));
    return CUDNN_STATUS_SUCCESS;
  }
  for (int64_t i = 0; i < count; ++i) {
    of(handle).children[attribute].push_back(of(static_cast<const cudnnBackendDescriptor_t*>(items)[i]));
  }
  return CUDNN_STATUS_SUCCESS;
}

SIMULATED cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  const Lock lock;
  Descriptor& own = of(handle);
  if (own.type == CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
    for (const int attribute : {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_ATTR_TENSOR_STRIDES}) {
      require(std::ranges::min(own.list(attribute)) > 0, "sizes and strides are positive");
    }
  }
  if (own.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR && counter("missing prerequisites") != 0) {
    return CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING;
  }
  if (own.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    std::string& json = own.values[CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION];
    if (json.empty()) {
      ++counter("cudnn plans");
      json = (std::ostringstream() << own[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG]).str();
    } else {
      std::istringstream(json) >> own.children[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG].emplace_back();
    }
  }
  if (own.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR && counter("refusals") == 0) {
    const Descriptor engine = {CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                               {},
                               {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {own[CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH]}}}};
    own.children[CUDNN_ATTR_ENGINEHEUR_RESULTS] = {
        {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, {}, {{CUDNN_ATTR_ENGINECFG_ENGINE, {engine}}}}};
  }
  return CUDNN_STATUS_SUCCESS;
}

// An attribute that has not been set reads as 0, or as an empty list.
SIMULATED cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t attribute,
                                                 cudnnBackendAttributeType_t type, int64_t wanted, int64_t* count,
                                                 void* items) {
  Descriptor& own = of(handle);
  int64_t found = 0;
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    found = std::ssize(own.children[attribute]);
    for (int64_t i = 0; items != nullptr && i < std::min(found, wanted); ++i) {
      of(static_cast<cudnnBackendDescriptor_t*>(items)[i]) = own.children[attribute][i];
    }
  } else if (!is_one_of(attribute, {CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE})) {
    const std::string bytes = own.values.contains(attribute) ? own.values[attribute] : std::string(size_of(type), '\0');
    found = static_cast<int64_t>(bytes.size() / size_of(type));
    if (items != nullptr) std::memcpy(items, bytes.data(), std::min(found, wanted) * size_of(type));
  }
  if (count != nullptr) *count = found;
  return CUDNN_STATUS_SUCCESS;
}

SIMULATED cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                            cudnnBackendDescriptor_t pack) {
  const Lock lock;
  const Descriptor& graph =
      of(plan)[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG][CUDNN_ATTR_ENGINECFG_ENGINE][CUDNN_ATTR_ENGINE_OPERATION_GRAPH];
  const std::vector<int64_t> ids = of(pack).list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const std::vector<void*> pointers = of(pack).list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::map<int64_t, void*> addresses;
  std::map<int64_t, float> by_value;  // scalars in host memory, which are read during this call
  for (size_t i = 0; i < ids.size(); ++i) {
    if (is_on_gpu(pointers[i], 1)) {
      addresses[ids[i]] = pointers[i];
    } else {
      by_value[ids[i]] = *static_cast<float*>(pointers[i]);
    }
  }
  enqueue(stream_of(handle),
          [operations = graph.children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS), addresses, by_value]() mutable {
            for (auto& [id, value] : by_value) addresses[id] = &value;
            run_operations(operations, addresses);
          });
  ++counter("cudnn calls");
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace lowbeam::simulator
