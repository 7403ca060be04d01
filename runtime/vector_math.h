// Transcendental functions, division and shifts. Include it after the target's SIMD header.
//
// The float32 functions are within 4 ulp with or without FMA. tests/simd/fit_polynomials.py prints
// their coefficients, and tests/simd/accuracy.py measures them.
#pragma once

#include "simd_division.h"

#if LANE_BITS >= 32

#define LOG2_E 1.442695f
#define LN2 0.6931472f
// ln 2 in two parts. The first is short, so that its product with an exponent is exact.
#define LN2_HIGH 0x1.62e4p-1f
#define LN2_LOW 1.4286068e-6f
// Adding this rounds a float to a whole number, which it leaves in the low bits as an exponent.
#define ROUNDER (0x1.8p23f + 127)

typedef u32 f32_unsigned_bits VECTOR(LANES * 4);

INLINE f32v multiply_add(f32v a, f32 b, f32v c) { return fma_f32(a, splat_f32(b), c); }

// Coefficients come highest power first.
#define POLYNOMIAL(T, x, ...)                                          \
    ({                                                                 \
        const T terms[] = {__VA_ARGS__};                               \
        __typeof__(x) sum = terms[0] - (__typeof__(x)){0};             \
        UNROLLED for (size_t i = 1; i < sizeof terms / sizeof(T); i++) \
            sum = HORNER_##T(sum, x, terms[i]);                        \
        sum;                                                           \
    })
#define HORNER_f32(sum, x, term) fma_f32(sum, x, splat_f32(term))
#define HORNER_f64(sum, x, term) (sum * x + term)

INLINE f32v clamp(f32v x, f32 low, f32 high) {
    return at_most_f32(at_least_f32(x, splat_f32(low)), splat_f32(high));
}

// 2^(n + offset), given n + ROUNDER. The result must be a normal number.
INLINE f32v power_of_two(f32v rounded, int offset) {
    return (f32v)(((f32_unsigned_bits)rounded + (u32)offset) << 23);
}

#ifndef NATIVE_SCALE
// x * 2^n for a whole n up to 250 in size: in two steps, since 2^n may not be a float.
INLINE f32v scale_f32(f32v x, f32v n) {
    f32_unsigned_bits biased = (f32_unsigned_bits)(n + (ROUNDER + 127)), half = biased >> 1;
    return x * (f32v)(half << 23) * (f32v)((biased - half) << 23);
}
#endif

INLINE f32v exponent_of_exp(f32v x) { return multiply_add(x, LOG2_E, splat_f32(ROUNDER)); }

INLINE f32v subtract_ln2s(f32v x, f32v n) {
    return multiply_add(n, -LN2_LOW, multiply_add(n, -LN2_HIGH, x));
}

// The next two are for |r| <= ln(2) / 2.
INLINE f32v exp_near_zero(f32v r) {
    return POLYNOMIAL(f32, r, 0.008289581f, 0.041898564f, 0.1666765f, 0.49999145f, 0.9999997f, 1);
}

INLINE f32v expm1_near_zero(f32v r) {
    f32v p = POLYNOMIAL(f32, r, 0.0013870727f, 0.008366277f, 0.041667435f, 0.16666546f,
                        0.49999997f);
    return fma_f32(p, r * r, r);
}

// For |x| <= 170.
INLINE f32v exp_in_range(f32v x) {
    f32v n = exponent_of_exp(x) - ROUNDER;
    return scale_f32(exp_near_zero(subtract_ln2s(x, n)), n);
}

INLINE f32v exp_f32(f32v x) { return exp_in_range(clamp(x, -110, 89)); }

INLINE f32v expm1_f32(f32v x) {
    f32v clamped = clamp(x, -18, 89), rounded = exponent_of_exp(clamped);
    f32v p = expm1_near_zero(subtract_ln2s(clamped, rounded - ROUNDER));
    // Half the result, because 2^128 is not a float.
    f32v scale = power_of_two(rounded, -1), half = fma_f32(scale, p, scale - 0.5f);
    return blend_f32(abs_f32(x) < 0x1p-25f, x, half + half);
}

// This form stays relatively accurate far below zero, and meets no denormal far above it.
INLINE f32v sigmoid_f32(f32v x) {
    f32v e = exp_in_range(clamp(x, -110, 18));
    return e / (e + 1);
}

// The addition formula, for x = n ln(2) / 2 + r. The first part's tanh is (2^n - 1) / (2^n + 1).
INLINE f32v tanh_f32(f32v x) {
    x = clamp(x, -9.5f, 9.5f);
    f32v rounded = multiply_add(x, 2 * LOG2_E, splat_f32(ROUNDER));
    // What one-part ln 2 loses for large x, the quotient does not feel.
    f32v r = multiply_add(rounded - ROUNDER, -LN2 / 2, x), square = r * r;
    f32v t = r * POLYNOMIAL(f32, square, 0.13110138f, -0.33331263f, 1);
    // Negating 1 - 2^n keeps the sign of a zero.
    f32v scale = power_of_two(rounded, 0), below = -(1 - scale), above = scale + 1;
    return fma_f32(above, t, below) / fma_f32(below, t, above);
}

INLINE f32v erf_f32(f32v x) {
    f32v size = at_most_f32(abs_f32(x), splat_f32(4)), square = size * size;
    f32v near = POLYNOMIAL(f32, square, -0.000603366f, 0.005001376f, -0.026772043f, 0.112819605f,
                           -0.37612507f, 0.12837915f);
    f32v log_erfc = POLYNOMIAL(f32, size, 0.00020099993f, -0.0030923118f, 0.022420254f,
                               -0.10432753f, -0.6367372f, -1.1279361f, -0.00013357471f);
    f32v rounded = exponent_of_exp(log_erfc);
    f32v r = multiply_add(rounded - ROUNDER, -LN2, log_erfc);
    f32v far = fma_f32(-exp_near_zero(r), power_of_two(rounded, 0), splat_f32(1));
    return copysign_f32(blend_f32(size >= 0.875f, far, fma_f32(near, size, size)), x);
}

// Writes a positive, finite x as mantissa * 2^exponent, with the mantissa within sqrt(2) of 1.
// For 0 and infinity the exponent is infinite, and for anything else it is a NaN.
INLINE f32v split_exponent(f32v x, f32v *exponent) {
    const i32 root_half = 0x3f3504f3;
    f32_bits denormal = x < 0x1p-126f;
    f32_bits bits = (f32_bits)blend_f32(denormal, x * 0x1p23f, x) - root_half;
    f32v finite = __builtin_convertvector((bits >> 23) - (denormal & 23), f32v);
    f32v not_positive = blend_f32(x == 0, splat_f32(-INFINITY), splat_f32(NAN));
    *exponent = blend_f32(x > 0, blend_f32(x < INFINITY, finite, x), not_positive);
    return (f32v)((bits & 0x7fffff) + root_half);
}

// log(x) + small.
INLINE f32v log_plus(f32v x, f32v small) {
    f32v exponent, f = split_exponent(x, &exponent) - 1;
    f32v p = POLYNOMIAL(f32, f, 0.08737681f, -0.14307174f, 0.149165f, -0.16570395f, 0.19962235f,
                        -0.25001773f, 0.33333945f, -0.4999999f);
    return multiply_add(exponent, LN2, fma_f32(p, f * f, small) + f);
}

INLINE f32v log_f32(f32v x) { return log_plus(x, splat_f32(0)); }

INLINE f32v log1p_f32(f32v x) {
    f32v sum = x + 1, lost = (x - (sum - 1)) / sum;
    f32v result = log_plus(sum, blend_f32(lost == lost, lost, splat_f32(0)));
    return blend_f32(x == 0, x, result);
}

// |x|^y as 2^(y log2 |x|). The product needs some 32 good bits, so it is formed in float64.
INLINE f32v power_of_size(f32v size, f32v y) {
    f32v exponent, mantissa = split_exponent(size, &exponent);
    doubles m = WIDEN(mantissa), s = (m - 1) / (m + 1), square = s * s;
    doubles p = POLYNOMIAL(f64, square, 0.34072771243410216, 0.4116728464854044, 0.5770835828376718,
                           0.9617966733535718, 2.8853900817900726);
    doubles product = (p * s + WIDEN(exponent)) * WIDEN(y);
    f32v n = clamp(__builtin_convertvector(product, f32v), -160, 160) + ROUNDER - ROUNDER;
    f32v r = __builtin_convertvector((product - WIDEN(n)) * 0.6931471805599453, f32v);
    return scale_f32(expm1_near_zero(clamp(r, -1, 1)) + 1, n);
}

INLINE f32v power_f32(f32v x, f32v y) {
    f32v size = abs_f32(x), half = y * 0.5f, result = power_of_size(size, y);
    f32_bits whole = rint_f32(y) == y;
    // A unit base comes out as a NaN when y is infinite.
    result = blend_f32((size == 1) & whole, size, result);
    result = blend_f32(whole & (rint_f32(half) != half), copysign_f32(result, x), result);
    result = blend_f32(~whole & (x < 0) & (x > -INFINITY), splat_f32(NAN), result);
    return blend_f32((x == 1) | (y == 0), splat_f32(1), result);
}

#endif

#if LANE_BITS == 64

#define DEFINE_FROM_LIBM(name)                                         \
    OUT_OF_LINE f64v name##_f64(f64v x) {                              \
        for (int i = 0; i < LANES; i++) x[i] = __builtin_##name(x[i]); \
        return x;                                                      \
    }
DEFINE_FROM_LIBM(exp)
DEFINE_FROM_LIBM(expm1)
DEFINE_FROM_LIBM(log)
DEFINE_FROM_LIBM(log1p)
DEFINE_FROM_LIBM(tanh)
DEFINE_FROM_LIBM(erf)

OUT_OF_LINE f64v power_f64(f64v x, f64v y) {
    for (int i = 0; i < LANES; i++) x[i] = __builtin_pow(x[i], y[i]);
    return x;
}

INLINE f64v sigmoid_f64(f64v x) {
    f64v e = exp_f64(at_most_f64(x, splat_f64(40)));
    return e / (e + 1);
}

#endif
