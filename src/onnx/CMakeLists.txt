lowbeam_library(onnx
  SOURCES arithmetic.cpp emitter.cpp export.cpp graph.cpp quantization.cpp requirements.cpp serialize.cpp target.cpp
  PUBLIC lowbeam_emit
  PRIVATE lowbeam_reference protozero)
target_compile_definitions(lowbeam_onnx PRIVATE LOWBEAM_VERSION="${PROJECT_VERSION}")
