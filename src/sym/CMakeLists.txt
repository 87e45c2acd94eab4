lowbeam_library(sym
  SOURCES bindings.cpp division.cpp expr.cpp intern.cpp order.cpp parse.cpp print.cpp range.cpp work_limit.cpp
  PUBLIC lowbeam_base
  PRIVATE Threads::Threads)
