lowbeam_library(emit
  SOURCES decompositions.cpp lowerings.cpp program.cpp
  PUBLIC lowbeam_passes
  PRIVATE lowbeam_reference)
