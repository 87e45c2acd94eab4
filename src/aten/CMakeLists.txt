lowbeam_library(aten
  SOURCES aliases.cpp calling_convention.cpp guards.cpp import.cpp item.cpp operators.cpp origin.cpp
          promotion.cpp schema.cpp shapes.cpp sizes.cpp srepr.cpp
          ops/activation.cpp ops/arithmetic.cpp ops/attention.cpp ops/comparison.cpp ops/conversion.cpp
          ops/creation.cpp ops/image.cpp ops/indexing.cpp ops/joining.cpp ops/matmul.cpp ops/normalization.cpp
          ops/reduction.cpp ops/reshaping.cpp ops/scalar.cpp ops/slicing.cpp ops/unary.cpp
  PUBLIC lowbeam_formats lowbeam_ir)
