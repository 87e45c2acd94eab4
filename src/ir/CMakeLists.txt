lowbeam_library(ir
  SOURCES builder.cpp definitions.cpp graph.cpp infer.cpp obstacles.cpp op.cpp parse.cpp print.cpp signature.cpp
          type.cpp verify.cpp
  PUBLIC lowbeam_sym)
