lowbeam_library(runtime
  SOURCES borrowed_threads.cpp cgroups.cpp crew.cpp interruption.cpp loop.cpp memory_guard.cpp processors.cpp thread_pool.cpp
  PUBLIC lowbeam_base Threads::Threads
  PRIVATE ${CMAKE_DL_LIBS})
