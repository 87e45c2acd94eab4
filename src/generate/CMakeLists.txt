lowbeam_library(generate
  PUBLIC lowbeam_engine lowbeam_cpu)
