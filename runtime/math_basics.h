// What the functions are built from: polynomials, and a float's exponent and mantissa.
// Part of math_functions.h.

INLINE realv T(horner)(realv x, const real *terms, int count, int step) {
    realv sum = K(terms[0]);
    UNROLLED for (int i = step; i < count; i += step) sum = T(fma)(sum, x, K(terms[i]));
    return sum;
}

// Evaluates a polynomial. A long one sums its even and odd powers apart, which halves the chain of
// operations that wait for each other.
INLINE realv T(polynomial)(realv x, const real *terms, int count) {
    if (count <= BY_WIDTH(9, 6)) return T(horner)(x, terms, count, 1);
    realv first = T(horner)(x * x, terms, count, 2);
    realv second = T(horner)(x * x, terms + 1, count - 1, 2);
    return count % 2 ? T(fma)(second, x, first) : T(fma)(first, x, second);
}

INLINE realv T(clamp)(realv x, real low, real high) {
    return T(at_most)(T(at_least)(x, K(low)), K(high));
}

// Negates the lanes of x in which `sign` has its top bit set.
INLINE realv T(flip_sign)(realv x, real_bits sign) {
#ifdef XOR_MASKED
    XOR_MASKED(x, sign, K(-0.0));
    return x;
#else
    return (realv)((real_bits)x ^ (sign & (real_bits)K(-0.0)));
#endif
}

// 2^(n + offset), given n + ROUNDER. The result must be a normal number.
INLINE realv T(power_of_two)(realv rounded, int offset) {
    return (realv)(((real_bits)rounded + offset) << FRACTION_BITS);
}

#ifdef NATIVE_SCALE
INLINE realv T(scale_a_little)(realv x, realv n) { return T(scale)(x, n); }
#else
// x * 2^n, where 2^n is a normal number.
INLINE realv T(scale_a_little)(realv x, realv n) { return x * T(power_of_two)(n + ROUNDER, 0); }

// The same for an n up to twice as large, in two steps.
INLINE realv T(scale)(realv x, realv n) {
    real_bits biased = (real_bits)(n + (ROUNDER + EXPONENT_BIAS)), half = biased >> 1;
    return x * (realv)(half << FRACTION_BITS) * (realv)((biased - half) << FRACTION_BITS);
}
#endif

// split_exponent writes a positive, finite x as mantissa * 2^exponent, with the mantissa from
// `lowest` up to twice that. `lowest` is a constant above 0.5 and at most 1. For 0 and infinity the
// exponent is infinite. For anything else, one of the two is a NaN.
#ifdef NATIVE_SCALE
INLINE realv T(split_exponent)(realv x, real lowest, realv *exponent) {
    realv mantissa = lowest == 0.75f ? T(centred_mantissa)(x) : T(mantissa)(x);
    *exponent = T(exponent)(x);
    if (lowest == 0.75f) *exponent -= T(exponent)(mantissa);
    if (lowest == 0.75f || lowest == 1) return mantissa;
    condition is_high = T(is_at_most)(K(2 * lowest), mantissa);
    *exponent = T(pick)(is_high, *exponent + 1, *exponent);
    return T(pick)(is_high, mantissa * 0.5f, mantissa);
}
#else
INLINE realv T(split_exponent)(realv x, real lowest, realv *exponent) {
    condition is_small = T(is_less)(x, K(BY_WIDTH(0x1p-126, 0x1p-1022)));
    condition is_finite = T(is_less)(x, K(INFINITY));
    // Lanes that are not normal numbers are seldom there, and would double the work.
    realv offset = K(ROUNDER);
    if (T(any)(is_small | ~is_finite)) {
        realv special = T(pick)(T(is_equal)(x, K(0)), K(INFINITY), -x);
        special = T(pick)(T(is_less)(x, K(0)), K(NAN), special);
        offset = T(pick)(is_small, K(ROUNDER + 64), offset);
        offset = T(pick)(T(is_less)(K(0), x) & is_finite, offset, special);
        x = T(pick)(is_small, x * 0x1p64f, x);
    }
    // Mantissas from twice the lowest up carry into the exponent.
    real_bits bits = (real_bits)x + ((real_bits)K(1) - (real_bits)K(lowest));
    *exponent = (realv)(bits >> FRACTION_BITS | (real_bits)K(WHOLE)) - offset;
    return (realv)((bits & ~(real_bits)K(-INFINITY)) + (real_bits)K(lowest));
}
#endif

// a * b + c, where c all but cancels the product, with none of the product's low bits lost.
INLINE realv T(residual)(realv a, realv b, realv c) {
#ifdef NATIVE_FMA
    return T(fma)(a, b, c);
#else
    // Products of halves are exact.
    const real_bits upper_half = ~(real_bits){0} << BY_WIDTH(12, 27);
    realv a_high = (realv)((real_bits)a & upper_half), a_low = a - a_high;
    realv b_high = (realv)((real_bits)b & upper_half), b_low = b - b_high;
    realv product = a * b;
    realv lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
    return product + c + lost;
#endif
}
