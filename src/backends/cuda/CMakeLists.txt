add_subdirectory(nvidia)

lowbeam_library(cuda
  PUBLIC lowbeam_nvidia lowbeam_plan lowbeam_passes)
