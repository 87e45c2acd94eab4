lowbeam_library(ir
  PUBLIC lowbeam_sym)
