lowbeam_library(passes
  SOURCES legalize.cpp match.cpp pipeline.cpp prepare_weights.cpp raise_attention.cpp raise_norms.cpp rewrite.cpp
          simplify.cpp simplify_elementwise.cpp simplify_matmul.cpp simplify_views.cpp
  PUBLIC lowbeam_ir
  PRIVATE lowbeam_reference)
