/* Conversions of 16-bit floats, which round half to even. */
#ifndef HALF_FLOATS_H
#define HALF_FLOATS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float decode_float16(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = fraction ? NAN : INFINITY;
    if (exponent == 0)
        magnitude = ldexpf((float)fraction, -24);
    else if (exponent < 31)
        magnitude = ldexpf((float)(1024 + fraction), exponent - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

static inline uint16_t encode_float16(float value) {
    const float magnitude = fabsf(value);
    const int sign = signbit(value) ? 0x8000 : 0;
    if (!(magnitude < 65520)) return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7c00));
    /* The significand's leading bit, and any carry from rounding, increment the exponent field. */
    const int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
    const int significand = (int)rintf(ldexpf(magnitude, 10 - exponent));
    return (uint16_t)(sign | (((exponent + 14) << 10) + significand));
}

static inline float decode_bfloat16(uint16_t bits) {
    const uint32_t extended = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &extended, sizeof value);
    return value;
}

static inline uint16_t encode_bfloat16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#endif
