#pragma once

#include <array>

#include "aten/operators.h"

namespace lowbeam::aten {

void define_activation(Operators& ops);
void define_arithmetic(Operators& ops);
void define_attention(Operators& ops);
void define_comparison(Operators& ops);
void define_conversion(Operators& ops);
void define_creation(Operators& ops);
void define_image(Operators& ops);
void define_indexing(Operators& ops);
void define_joining(Operators& ops);
void define_matmul(Operators& ops);
void define_normalization(Operators& ops);
void define_reduction(Operators& ops);
void define_reshaping(Operators& ops);
void define_scalar(Operators& ops);
void define_slicing(Operators& ops);
void define_unary(Operators& ops);

inline constexpr std::array kFamilies = {
    define_activation, define_arithmetic, define_attention, define_comparison, define_conversion,    define_creation,
    define_image,      define_indexing,   define_joining,   define_matmul,     define_normalization, define_reduction,
    define_reshaping,  define_scalar,     define_slicing,   define_unary,
};

}  // namespace lowbeam::aten
