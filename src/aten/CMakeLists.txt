lowbeam_library(aten
  PUBLIC lowbeam_formats lowbeam_ir)
