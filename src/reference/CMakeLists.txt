lowbeam_library(reference
  PUBLIC lowbeam_ir)
