lowbeam_library(mlir
  PUBLIC lowbeam_writers
  PRIVATE lowbeam_formats)
