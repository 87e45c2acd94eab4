lowbeam_library(plan
  PUBLIC lowbeam_ir)
