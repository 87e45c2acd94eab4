lowbeam_library(runtime
  SOURCES open_mp.cpp processors.cpp thread_pool.cpp
  PUBLIC lowbeam_base Threads::Threads
  PRIVATE ${CMAKE_DL_LIBS})
