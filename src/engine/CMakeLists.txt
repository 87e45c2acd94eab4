if(LOWBEAM_CUDA)
  set(choice EXCEPT without_cuda.cpp PRIVATE lowbeam_cuda)
else()
  set(choice EXCEPT gpu_backend.cpp)
endif()
lowbeam_library(engine ${choice}
  PUBLIC lowbeam_model
  PRIVATE lowbeam_cpu)
