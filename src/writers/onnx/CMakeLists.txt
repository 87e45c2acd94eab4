lowbeam_library(onnx
  PUBLIC lowbeam_writers
  PRIVATE lowbeam_reference protozero)
target_compile_definitions(lowbeam_onnx PRIVATE LOWBEAM_VERSION="${PROJECT_VERSION}")
