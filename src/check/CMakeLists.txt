lowbeam_library(check
  SOURCES checker.cpp compare.cpp excerpt.cpp locate.cpp made_up_inputs.cpp overflow.cpp report.cpp sizes.cpp subject.cpp
  PUBLIC lowbeam_api
  PRIVATE lowbeam_aten lowbeam_reference)
