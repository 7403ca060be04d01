// power, cbrt and hypot. Part of math_functions.h.

// log(x) as the result plus *low, with some 11 bits more than a float has.
INLINE realv T(long_log)(realv x, realv *low) {
    // The mantissa's logarithm is u + u^3 / 12 + ..., for u = 2 (m - 1) / (m + 1).
    realv exponent, m = T(split_exponent)(x, &exponent), f = m - 1;
    realv u = f / T(fma)(m, K(0.5f), K(0.5f)), square = u * u, cube = square * u;
    // What u lacks adds missed / (1 + u / 2), of which a few digits are enough.
    realv missed = T(residual)(u, f * -0.5f, f - u);
    realv slope = T(fma)(u, K(-0.5f), K(1)) * T(fma)(square, K(0.256f), K(1));
    realv cube_low = T(fma)(T(residual)(u, u, -square), u, T(residual)(square, u, -cube));

    const realv twelfth = K(1 / 12.0), twelfth_low = K(BY_WIDTH(-0x1p-27 / 3, 0x1p-56 / 3));
    realv p = POLYNOMIAL(LONG_LOG, square), factor = T(fma)(p, square, twelfth);
    realv factor_low = T(fma)(p, square, twelfth - factor) + twelfth_low;

    realv leading = T(fma)(exponent, K(LN2_HIGH), u), sum = T(fma)(cube, factor, leading);
    realv rest = T(fma)(exponent, K(LN2_HIGH), -leading) + u;
    rest = T(fma)(missed, slope, T(fma)(exponent, K(LN2_LOW), rest));
    rest = T(fma)(cube, factor_low, T(fma)(cube_low, factor, rest));
    *low = rest + T(residual)(cube, factor, leading - sum);
    return sum;
}

// exp(y log(size)). It is within half an ulp before its last sum rounds, unless y is in the
// hundreds, so a result that is a float comes out exactly.
INLINE realv T(power_of_size)(realv size, realv y) {
    realv log_low, log_high = T(long_log)(size, &log_low), product = y * log_high;
    realv low = T(fma)(y, log_low, T(residual)(y, log_high, -product));
    realv high = T(clamp)(product, EXP_LOWEST, EXP_HIGHEST);
    realv n = T(exponent_of_exp)(high) - ROUNDER;
    high = T(fma)(n, K(-LN2_HIGH), high);
    low = T(blend)(T(abs)(product) < -EXP_LOWEST, T(fma)(n, K(-LN2_LOW), low), K(0));
    realv r = high + low, leading = high + 1, rest = 1 - leading + high + low;
    return T(scale)(leading + T(fma)(POLYNOMIAL(EXPM1, r), r * r, rest), n);
}

INLINE realv T(power)(realv x, realv y) {
    realv size = T(abs)(x), result = T(power_of_size)(size, y);
    // C99's special cases all have a base with its sign set, or a NaN so far.
    if (!any_lane(to_bool(~(T(copysign)(result + 1, x) > 0)))) return result;
    realv half = y * 0.5f;
    real_mask whole = T(rint)(y) == y;
    // A unit base comes out as a NaN when y is infinite.
    result = T(blend)((size == 1) & whole, size, result);
    result = T(blend)(whole & (T(rint)(half) != half), T(copysign)(result, x), result);
    result = T(blend)(~whole & (x < 0) & (x > -INFINITY), K(NAN), result);
    return T(blend)((x == 1) | (y == 0), K(1), result);
}

INLINE realv T(cbrt)(realv x) {
    // |x| = a * 8^n, where a is the mantissa times 2^rest, and rest is -1, 0 or 1.
    realv exponent, mantissa = T(split_exponent)(T(abs)(x), &exponent);
    realv n = T(fma)(exponent, K(1 / 3.0), K(WHOLE)) - WHOLE, rest = T(fma)(n, K(-3), exponent);
    realv a = mantissa * T(power_of_two)(rest + ROUNDER, 0);
    // The parabola goes through 2^(-rest / 3) at all three.
    realv parabola = T(fma)(T(fma)(rest, K(0.0268107879), K(-0.233110262)), rest, K(1));
    realv inverse = POLYNOMIAL(INVERSE_CBRT, mantissa) * parabola;
#if BY_WIDTH(0, 1)
    inverse = T(fma)(T(fma)(-a * inverse, inverse * inverse, K(1)), inverse * K(1 / 3.0), inverse);
#endif
    realv square = inverse * inverse, root = a * square;
#ifndef NATIVE_FMA
    // The last step is too rough to land on a perfect cube's root. Dropping the wrong bits does.
    root = root + BY_WIDTH(0x1p10f, 0x1p24) - BY_WIDTH(0x1p10f, 0x1p24);
#endif
    root = T(fma)(T(fma)(-root * root, root, a), square * K(1 / 3.0), root);
    // Zeros and infinities are their own roots.
    return T(blend)(x + x == x, x, T(copysign)(T(scale)(root, n), x));
}

INLINE realv T(hypot)(realv x, realv y) {
    // Operands whose squares would leave the range are moved towards 1 by a power of two.
    const real limit = BY_WIDTH(0x1p50f, 0x1p450), move = BY_WIDTH(0x1p100f, 0x1p700);
    realv a = T(abs)(x), b = T(abs)(y), sum = a + b;
    realv there = T(blend)(sum > limit, K(1 / move), T(blend)(sum < 1 / limit, K(move), K(1)));
    realv back = (realv)(2 * (real_bits)K(1) - (real_bits)there);
    realv result = T(sqrt)(T(fma)(a * there, a * there, (b * there) * (b * there))) * back;
    // An infinity outweighs a NaN.
    return T(blend)((a == INFINITY) | (b == INFINITY), K(INFINITY), result);
}
