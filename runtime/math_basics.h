// What the functions are built from: polynomials, and a float's exponent and mantissa.
// Part of math_functions.h.

INLINE realv T(horner)(realv x, const real *terms, int count, int step) {
    realv sum = K(terms[0]);
    UNROLLED for (int i = step; i < count; i += step) sum = T(fma)(sum, x, K(terms[i]));
    return sum;
}

// A long one sums its even and odd powers apart, so that each step waits half as long.
INLINE realv T(polynomial)(realv x, const real *terms, int count) {
    if (count <= BY_WIDTH(8, 6)) return T(horner)(x, terms, count, 1);
    realv first = T(horner)(x * x, terms, count, 2);
    realv second = T(horner)(x * x, terms + 1, count - 1, 2);
    return count % 2 ? T(fma)(second, x, first) : T(fma)(first, x, second);
}

INLINE realv T(clamp)(realv x, real low, real high) {
    return T(at_most)(T(at_least)(x, K(low)), K(high));
}

// Negates the lanes of x in which `sign` has its top bit set.
INLINE realv T(flip_sign)(realv x, real_bits sign) {
    return (realv)((real_bits)x ^ (sign & (real_bits)K(-0.0)));
}

// 2^(n + offset), given n + ROUNDER. The result must be a normal number.
INLINE realv T(power_of_two)(realv rounded, int offset) {
    return (realv)(((real_bits)rounded + offset) << FRACTION_BITS);
}

#ifndef NATIVE_EXPONENTS
// x * 2^n for a whole n short of twice the largest exponent: in two steps, since 2^n may not be a
// float.
INLINE realv T(scale)(realv x, realv n) {
    real_bits biased = (real_bits)(n + (ROUNDER + EXPONENT_BIAS)), half = biased >> 1;
    return x * (realv)(half << FRACTION_BITS) * (realv)((biased - half) << FRACTION_BITS);
}
#endif

// Writes a positive, finite x as mantissa * 2^exponent, with the mantissa within sqrt(2) of 1.
// For 0 and infinity the exponent is infinite. For anything else, one of the two is a NaN.
INLINE realv T(split_exponent)(realv x, realv *exponent) {
    const realv root_half = K(0.7071067811865476);
#ifdef NATIVE_EXPONENTS
    realv mantissa = T(mantissa)(x), below = T(exponent)(x);
    real_mask is_high = mantissa >= 2 * root_half;
    *exponent = T(blend)(is_high, below + 1, below);
    return T(blend)(is_high, mantissa * 0.5f, mantissa);
#else
    real_mask is_denormal = x < BY_WIDTH(0x1p-126f, 0x1p-1022);
    real_bits bits = (real_bits)T(blend)(is_denormal, x * 0x1p64f, x);
    // Mantissas from sqrt(2) up carry into the exponent.
    bits += (real_bits)K(1) - (real_bits)root_half;
    realv finite = (realv)(bits >> FRACTION_BITS | (real_bits)K(WHOLE)) - ROUNDER;
    finite -= (realv)(is_denormal & (real_mask)K(64));
    // Every bit set is a NaN too.
    realv special = (realv)((real_mask)T(blend)(x == 0, K(-INFINITY), x) | (x < 0));
    *exponent = T(blend)((x > 0) & (x < INFINITY), finite, special);
    return (realv)((bits & ~(real_bits)K(-INFINITY)) + (real_bits)root_half);
#endif
}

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
