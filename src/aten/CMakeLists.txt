lowbeam_library(aten
  SOURCES aliases.cpp call.cpp calling_convention.cpp complex_call.cpp dims.cpp forms.cpp guards.cpp import.cpp
          input_order.cpp item.cpp layouts.cpp liveness.cpp operators.cpp origin.cpp promotion.cpp schema.cpp scope.cpp
          sizes.cpp srepr.cpp weight_ties.cpp
          ops/activation.cpp ops/arithmetic.cpp ops/attention.cpp ops/channel_norm.cpp ops/comparison.cpp
          ops/complex.cpp ops/contraction.cpp ops/control.cpp ops/conversion.cpp ops/convolution.cpp ops/counting.cpp
          ops/creation.cpp ops/cumulative.cpp ops/diagonal.cpp ops/digits.cpp ops/distance.cpp ops/embedding.cpp
          ops/formulas.cpp ops/fourier.cpp ops/grid_sample.cpp ops/indexing.cpp ops/joining.cpp ops/loss.cpp
          ops/matmul.cpp ops/normalization.cpp ops/padding.cpp ops/patches.cpp ops/pooling.cpp ops/quantization.cpp
          ops/random.cpp ops/ranges.cpp ops/recurrent.cpp ops/reduction.cpp ops/reshaping.cpp ops/resize.cpp ops/rounded_size.cpp
          ops/scalar.cpp ops/scatter.cpp ops/slicing.cpp ops/sorting.cpp ops/spectrum.cpp ops/strided.cpp
          ops/transcendental.cpp ops/unary.cpp
  PUBLIC lowbeam_formats lowbeam_ir)
