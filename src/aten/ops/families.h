#pragma once

#include <array>

#include "aten/operators.h"

namespace lowbeam::aten {

// Each file in this folder defines one family of operators. Declare a new family here, and add it to `kFamilies`.

void define_activation(Operators& ops);
void define_arithmetic(Operators& ops);
void define_attention(Operators& ops);
void define_channel_norm(Operators& ops);
void define_comparison(Operators& ops);
void define_complex(Operators& ops);
void define_contraction(Operators& ops);
void define_control(Operators& ops);
void define_conversion(Operators& ops);
void define_convolution(Operators& ops);
void define_counting(Operators& ops);
void define_creation(Operators& ops);
void define_cumulative(Operators& ops);
void define_detection(Operators& ops);
void define_diagonal(Operators& ops);
void define_digits(Operators& ops);
void define_distance(Operators& ops);
void define_embedding(Operators& ops);
void define_fourier(Operators& ops);
void define_gamma(Operators& ops);
void define_grid_sample(Operators& ops);
void define_histogram(Operators& ops);
void define_indexing(Operators& ops);
void define_joining(Operators& ops);
void define_linalg(Operators& ops);
void define_loss(Operators& ops);
void define_mapping(Operators& ops);
void define_matmul(Operators& ops);
void define_normalization(Operators& ops);
void define_padding(Operators& ops);
void define_patches(Operators& ops);
void define_pooling(Operators& ops);
void define_quantization(Operators& ops);
void define_random(Operators& ops);
void define_ranges(Operators& ops);
void define_recurrent(Operators& ops);
void define_reduction(Operators& ops);
void define_reshaping(Operators& ops);
void define_resize(Operators& ops);
void define_scalar(Operators& ops);
void define_scatter(Operators& ops);
void define_slicing(Operators& ops);
void define_sorting(Operators& ops);
void define_strided(Operators& ops);
void define_transcendental(Operators& ops);
void define_unary(Operators& ops);

inline constexpr std::array kFamilies = {
    define_activation,   define_arithmetic,    define_attention,      define_channel_norm, define_comparison,
    define_contraction,  define_control,       define_conversion,     define_convolution,  define_counting,
    define_creation,     define_cumulative,    define_detection,      define_diagonal,     define_digits,
    define_distance,     define_embedding,     define_gamma,          define_grid_sample,  define_histogram,
    define_indexing,     define_joining,       define_linalg,         define_loss,         define_mapping,
    define_matmul,       define_normalization, define_padding,        define_patches,      define_pooling,
    define_quantization, define_random,        define_ranges,         define_recurrent,    define_reduction,
    define_reshaping,    define_resize,        define_scalar,         define_scatter,      define_slicing,
    define_sorting,      define_strided,       define_transcendental, define_unary,
};

inline constexpr std::array kComplexFamilies = {define_complex, define_fourier};

}  // namespace lowbeam::aten
