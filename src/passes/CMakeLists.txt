lowbeam_library(passes
  SOURCES channels_last.cpp drop_unread_rows.cpp legalize.cpp match.cpp padding.cpp pipeline.cpp prepare_weights.cpp
          raise_attention.cpp raise_norms.cpp raise_turns.cpp rewrite.cpp row_forms.cpp share_heads.cpp simplify.cpp
          simplify_elementwise.cpp simplify_matmul.cpp simplify_views.cpp skip_padding.cpp trace_axis.cpp
  PUBLIC lowbeam_ir
  PRIVATE lowbeam_reference)
