lowbeam_library(plan
  SOURCES fusion.cpp in_place.cpp memory.cpp outline.cpp schedule.cpp siblings.cpp view.cpp
  PUBLIC lowbeam_ir)
