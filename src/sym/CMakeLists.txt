lowbeam_library(sym
  PUBLIC lowbeam_base
  PRIVATE Threads::Threads)
