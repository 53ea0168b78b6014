/* Scalar operations with NumPy's semantics. A suffix names the operands' type; narrower integers
 * use the i64 functions. Bit-exact results need IEEE 754 arithmetic without fused multiply-adds. */
#ifndef SCALAR_H
#define SCALAR_H

#include <math.h>
#include <stdbool.h>

#include "memory_map.h"

static inline index_t minimum(index_t a, index_t b) { return a < b ? a : b; }
static inline index_t maximum(index_t a, index_t b) { return a > b ? a : b; }

/* These two round toward negative infinity. `b` is positive. */
static inline index_t floor_divide(index_t a, index_t b) { return a / b - (a % b < 0); }
static inline index_t floor_modulo(index_t a, index_t b) { return a - b * floor_divide(a, b); }

static inline float dequantize(float stored, float scale, float zero_point) {
    return (stored - zero_point) * scale;
}

/* Rounds half to even and saturates. NaN gives `low`. */
static inline int64_t quantize(float value, float scale, float zero_point, double low, double high) {
    const float rounded = rintf(value / scale) + zero_point;
    return (int64_t)(rounded > high ? high : rounded > low ? rounded : low);
}

/* C leaves the conversion of NaN and of values out of range undefined. */
static inline int64_t truncate_to_integer(double a) {
    return fabs(a) < 0x1p63 ? (int64_t)a : INT64_MIN;
}

#define DEFINE_COMPARISONS(suffix, type)                                      \
    static inline bool equal_##suffix(type a, type b) { return a == b; }      \
    static inline bool less_##suffix(type a, type b) { return a < b; }        \
    static inline bool less_equal_##suffix(type a, type b) { return a <= b; } \
    static inline type sign_##suffix(type a) { return a > 0 ? 1 : a < 0 ? -1 : a; }

/* A minimum or a maximum propagates NaN. A remainder has the divisor's sign. */
#define DEFINE_FLOAT_OPERATIONS(suffix, type)                                                 \
    DEFINE_COMPARISONS(suffix, type)                                                          \
    static inline bool isnan_##suffix(type a) { return isnan(a); }                            \
    static inline type minimum_##suffix(type a, type b) { return a < b || isnan(a) ? a : b; } \
    static inline type maximum_##suffix(type a, type b) { return a > b || isnan(a) ? a : b; } \
    static inline type remainder_##suffix(type a, type b) {                                   \
        const type modulus = (type)fmod(a, b);                                                \
        return modulus != 0 && (modulus < 0) != (b < 0) ? modulus + b : modulus;              \
    }                                                                                         \
    static inline type floor_divide_##suffix(type a, type b) {                                \
        if (b == 0) return a / b;                                                             \
        const type modulus = (type)fmod(a, b);                                                \
        return (type)rint((a - modulus) / b) - (modulus != 0 && (modulus < 0) != (b < 0));    \
    }

DEFINE_FLOAT_OPERATIONS(f32, float)
DEFINE_FLOAT_OPERATIONS(f64, double)
DEFINE_COMPARISONS(i64, int64_t)

/* Integers wrap, and a division by 0 gives 0. */
static inline int64_t minimum_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t maximum_i64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t negative_i64(int64_t a) { return (int64_t)(0 - (uint64_t)a); }
static inline int64_t absolute_i64(int64_t a) { return a < 0 ? negative_i64(a) : a; }
static inline int64_t fmod_i64(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

static inline int64_t remainder_i64(int64_t a, int64_t b) {
    const int64_t modulus = fmod_i64(a, b);
    return modulus != 0 && (modulus < 0) != (b < 0) ? modulus + b : modulus;
}

static inline int64_t floor_divide_i64(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return b ? negative_i64(a) : 0;
    return a / b - (remainder_i64(a, b) != a % b);
}

static inline int64_t power_i64(int64_t base, int64_t exponent) {
    uint64_t product = 1;
    for (uint64_t factor = (uint64_t)base; exponent > 0; exponent /= 2, factor *= factor)
        if (exponent % 2) product *= factor;
    return (int64_t)product;
}

#endif
