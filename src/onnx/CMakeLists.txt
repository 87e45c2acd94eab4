lowbeam_library(onnx
  SOURCES emitter.cpp graph.cpp serialize.cpp target.cpp
  PUBLIC lowbeam_emit
  PRIVATE protozero)
target_compile_definitions(lowbeam_onnx PRIVATE LOWBEAM_VERSION="${PROJECT_VERSION}")
