lowbeam_library(threads
  PUBLIC lowbeam_base Threads::Threads
  PRIVATE ${CMAKE_DL_LIBS})
