lowbeam_library(passes
  PUBLIC lowbeam_ir
  PRIVATE lowbeam_reference)
