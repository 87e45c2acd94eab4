lowbeam_library(reference
  SOURCES evaluate.cpp primitives.cpp
  PUBLIC lowbeam_ir)
