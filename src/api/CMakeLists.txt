lowbeam_library(api
  SOURCES engine.cpp export.cpp given_weights.cpp model.cpp
  PUBLIC lowbeam_formats lowbeam_ir lowbeam_runtime
  PRIVATE lowbeam_aten lowbeam_cpu lowbeam_linalg lowbeam_onnx lowbeam_reference)
