lowbeam_library(api
  SOURCES engine.cpp model.cpp
  PUBLIC lowbeam_formats lowbeam_ir
  PRIVATE lowbeam_aten lowbeam_cpu lowbeam_reference)
