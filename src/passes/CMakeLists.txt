lowbeam_library(passes
  SOURCES drop_unread_rows.cpp legalize.cpp match.cpp padding.cpp pipeline.cpp prepare_weights.cpp raise_attention.cpp
          raise_norms.cpp rewrite.cpp share_heads.cpp simplify.cpp simplify_elementwise.cpp simplify_matmul.cpp
          simplify_views.cpp skip_padding.cpp trace_axis.cpp
  PUBLIC lowbeam_ir
  PRIVATE lowbeam_reference)
