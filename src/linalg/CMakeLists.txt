lowbeam_library(linalg
  SOURCES emitter.cpp export.cpp function.cpp reshape.cpp scalar.cpp syntax.cpp
  PUBLIC lowbeam_emit
  PRIVATE lowbeam_formats)
