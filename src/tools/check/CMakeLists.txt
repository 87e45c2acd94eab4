lowbeam_library(check
  PUBLIC lowbeam_engine
  PRIVATE lowbeam_aten lowbeam_reference)
