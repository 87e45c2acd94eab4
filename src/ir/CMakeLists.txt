lowbeam_library(ir
  SOURCES array.cpp builder.cpp definitions.cpp graph.cpp indexing.cpp infer.cpp loops.cpp obstacles.cpp op.cpp
          parse.cpp print.cpp quantization.cpp requirements.cpp shapes.cpp signature.cpp sliding.cpp
          statistics.cpp type.cpp verify.cpp
  PUBLIC lowbeam_sym)
