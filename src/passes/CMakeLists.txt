lowbeam_library(passes
  SOURCES channels_last.cpp dequantized.cpp drop_unread_rows.cpp integer_products.cpp legalize.cpp match.cpp
          nan_masks.cpp padding.cpp
          pipeline.cpp precision.cpp prepare_weights.cpp quantize.cpp raise_attention.cpp raise_norms.cpp
          raise_quantizers.cpp raise_turns.cpp rewrite.cpp row_forms.cpp share_heads.cpp simplify.cpp
          simplify_elementwise.cpp simplify_matmul.cpp simplify_views.cpp skip_padding.cpp split_quantizers.cpp
          trace_axis.cpp
  PUBLIC lowbeam_ir
  PRIVATE lowbeam_reference)
