lowbeam_library(api
  SOURCES engine.cpp export.cpp model.cpp
  PUBLIC lowbeam_formats lowbeam_ir
  PRIVATE lowbeam_aten lowbeam_cpu lowbeam_linalg lowbeam_onnx lowbeam_reference)
