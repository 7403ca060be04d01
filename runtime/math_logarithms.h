// log, and the functions that are built on it. Part of math_functions.h.

// log(1 + f), for 1 + f within sqrt(2) of 1.
INLINE realv T(log1p_near_zero)(realv f) {
#if FLOAT_BITS == 32
    return T(fma)(POLYNOMIAL(LOG1P, f), f * f, K(0)) + f;
#else
    // A series in f would take 20 terms. This is 2 atanh(s), where 2 s = f - s f.
    realv s = f / (f + 2), square = s * s;
    return T(fma)(T(fma)(POLYNOMIAL(LOG_RATIO, square), square, -f), s, f);
#endif
}

INLINE realv T(log)(realv x) {
    realv exponent, f = T(split_exponent)(x, ROOT_HALF, &exponent) - 1;
    return T(fma)(exponent, K(LN2), T(log1p_near_zero)(f));
}

// In float32, log2 and log10 have polynomials of their own, which saves three operations.
INLINE realv T(log2)(realv x) {
    realv exponent, f = T(split_exponent)(x, BY_WIDTH(0.75f, ROOT_HALF), &exponent) - 1;
    return BY_WIDTH(fma_f32(POLYNOMIAL(LOG2, f), f, exponent),
                    fma_f64(log1p_near_zero_f64(f), K(LOG2_E), exponent));
}

// With log10(2) in two parts, only the last sum rounds by much, so powers of ten come out whole.
INLINE realv T(log10)(realv x) {
    realv exponent, f = T(split_exponent)(x, BY_WIDTH(0.75f, ROOT_HALF), &exponent) - 1;
    realv low = exponent * BY_WIDTH(0x1.3509f8p-18f, 0x1.fef311f12b358p-46);
    realv rest = BY_WIDTH(fma_f32(POLYNOMIAL(LOG10, f), f, low),
                          fma_f64(log1p_near_zero_f64(f), K(0.4342944819032518), low));
    return T(fma)(exponent, K(BY_WIDTH(0x1.344p-2f, 0x1.34413509f78p-2)), rest);
}

// From here on, 1 is lost beside x, and x^2 is still finite.
#define DWARFS_ONE 0x1p60f

// log(1 + x), or log(2 x) for the lanes that are `doubled`, which must be from DWARFS_ONE up.
INLINE realv T(log1p_or_log_doubled)(realv x, condition doubled) {
    realv sum = x + 1, exponent, f = T(split_exponent)(sum, ROOT_HALF, &exponent) - 1;
    // The rounding error of the sum is added back into the mantissa.
    realv lost = x - (sum - 1), unit = T(power_of_two)(ROUNDER - exponent, 0);
    f = T(pick)(T(is_less)(x, K(DWARFS_ONE)), T(fma)(lost, unit, f), f);
    return T(fma)(T(pick)(doubled, exponent + 1, exponent), K(LN2), T(log1p_near_zero)(f));
}

INLINE realv T(log1p)(realv x) {
#if FLOAT_BITS == 32
    // The CPU's divider is idle on this path, so a division can correct for the sum's rounding error.
    realv sum = x + 1, lost = (x - (sum - 1)) / sum;
    realv exponent, f = T(split_exponent)(sum, ROOT_HALF, &exponent) - 1;
    realv rest = T(fma)(POLYNOMIAL(LOG1P, f), f * f, T(pick)(T(is_equal)(lost, lost), lost, K(0)));
    return T(copysign)(T(fma)(exponent, K(LN2), rest + f), x);
#else
    return T(copysign)(T(log1p_or_log_doubled)(x, (condition){0}), x);
#endif
}

// log(1 + |x| + u), where u = sqrt(1 + x^2) - 1.
INLINE realv T(arcsinh)(realv x) {
    realv size = T(abs)(x), root = T(sqrt)(T(fma)(size, size, K(1))), u = root - 1;
    // One step of Newton's method gives u its low bits. A rough 1 / (2 root) will do, since it is
    // exact where u is small, and negating the root's bits gives that.
    realv slope = (realv)((real_bits)K(1) + (real_bits)K(0.5f) - (real_bits)root);
    u = T(fma)(T(fma)(-u, u, T(fma)(size, size, -(u + u))), slope, u);
    condition is_huge = T(is_at_most)(K(DWARFS_ONE), size);
    realv result = T(log1p_or_log_doubled)(T(pick)(is_huge, size, size + u), is_huge);
    return T(flip_sign)(result, (real_bits)x);
}

INLINE realv T(arccosh)(realv x) {
    // Below -1, the root would not be a NaN.
    realv t = T(at_least)(x, K(0)) - 1, root = T(sqrt)(T(fma)(t, t, t + t));
    condition is_huge = T(is_at_most)(K(DWARFS_ONE), x);
    return T(log1p_or_log_doubled)(T(pick)(is_huge, x, t + root), is_huge);
}

INLINE realv T(arctanh)(realv x) {
    realv size = T(abs)(x), ratio = (size + size) / (1 - size);
    return T(flip_sign)(T(log1p_or_log_doubled)(ratio, (condition){0}) * 0.5f, (real_bits)x);
}
