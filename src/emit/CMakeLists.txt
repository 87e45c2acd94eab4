lowbeam_library(emit
  SOURCES decompositions.cpp program.cpp
  PUBLIC lowbeam_passes
  PRIVATE lowbeam_reference)
