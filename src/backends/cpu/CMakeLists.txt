add_subdirectory(kernels)
add_subdirectory(threads)

lowbeam_library(cpu
  PUBLIC lowbeam_kernels lowbeam_threads lowbeam_plan lowbeam_passes
  PRIVATE lowbeam_reference xxhash)
