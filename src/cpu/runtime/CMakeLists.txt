lowbeam_library(runtime
  SOURCES processors.cpp thread_pool.cpp
  PUBLIC lowbeam_base Threads::Threads)
