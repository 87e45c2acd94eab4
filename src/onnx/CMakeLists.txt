lowbeam_library(onnx
  SOURCES arithmetic.cpp emitter.cpp export.cpp graph.cpp quantization.cpp reductions.cpp serialize.cpp sizes.cpp
          target.cpp
  PUBLIC lowbeam_emit
  PRIVATE lowbeam_reference protozero)
target_compile_definitions(lowbeam_onnx PRIVATE LOWBEAM_VERSION="${PROJECT_VERSION}")
