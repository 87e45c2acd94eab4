lowbeam_library(emit
  SOURCES bounds.cpp checks.cpp decompositions.cpp lowerings.cpp program.cpp sums.cpp
  PUBLIC lowbeam_passes
  PRIVATE lowbeam_reference)
