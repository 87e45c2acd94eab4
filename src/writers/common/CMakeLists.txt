lowbeam_library(writers
  PUBLIC lowbeam_passes
  PRIVATE lowbeam_reference)
