lowbeam_library(linalg
  SOURCES convolution.cpp emitter.cpp export.cpp function.cpp reduction.cpp reshape.cpp scalar.cpp syntax.cpp
  PUBLIC lowbeam_emit
  PRIVATE lowbeam_formats)
