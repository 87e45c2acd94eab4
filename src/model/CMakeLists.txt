if(LOWBEAM_CUDA)
  set(choice EXCEPT without_cuda.cpp PRIVATE lowbeam_cuda)
else()
  set(choice EXCEPT gpu.cpp)
endif()
lowbeam_library(model ${choice}
  PUBLIC lowbeam_formats lowbeam_ir lowbeam_passes lowbeam_threads
  PRIVATE lowbeam_aten lowbeam_cpu lowbeam_mlir lowbeam_onnx lowbeam_reference)
