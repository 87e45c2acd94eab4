lowbeam_library(plan
  SOURCES fusion.cpp memory.cpp schedule.cpp view.cpp
  PUBLIC lowbeam_ir)
