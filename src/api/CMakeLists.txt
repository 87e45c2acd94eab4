lowbeam_library(api
  SOURCES costs.cpp cpu_backend.cpp device.cpp dry_run.cpp engine.cpp export.cpp given_weights.cpp
          input_dtypes.cpp model.cpp narrowing.cpp resident_weights.cpp spill.cpp targets.cpp turns.cpp
  PUBLIC lowbeam_formats lowbeam_ir lowbeam_passes lowbeam_runtime
  PRIVATE lowbeam_aten lowbeam_cpu lowbeam_linalg lowbeam_onnx lowbeam_reference)
if(LOWBEAM_CUDA)
  target_sources(lowbeam_api PRIVATE gpu.cpp gpu_backend.cpp)
  target_link_libraries(lowbeam_api PRIVATE lowbeam_cuda)
else()
  target_sources(lowbeam_api PRIVATE without_cuda.cpp)
endif()
