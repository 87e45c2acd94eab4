lowbeam_library(model
  PUBLIC lowbeam_formats lowbeam_ir lowbeam_passes lowbeam_threads
  PRIVATE lowbeam_aten lowbeam_cpu lowbeam_reference)
