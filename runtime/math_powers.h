// power, cbrt and hypot. Part of math_functions.h.

// log(x) as the result plus *low, with 7 bits more than a float32 has, or 11 more than a float64.
// The low part is at most about 2^-12 of the high one.
INLINE realv T(long_log)(realv x, realv *low) {
    // The mantissa's logarithm is u + u^3 / 12 + ..., for u = 2 (m - 1) / (m + 1).
    realv exponent, m = T(split_exponent)(x, ROOT_HALF, &exponent), f = m - 1;
    realv u = f / T(fma)(m, K(0.5f), K(0.5f)), square = u * u, cube = square * u;
    // The rounding error of u adds missed / (1 + u / 2), of which a few digits are enough.
    realv missed = T(residual)(u, f * -0.5f, f - u);
    realv slope = BY_WIDTH(fma_f32(fma_f32(u, K(0.256), K(-0.511)), u, K(1)),
                           fma_f64(u, K(-0.5), K(1)) * fma_f64(square, K(0.256), K(1)));
    realv cube_low = T(residual)(square, u, -cube);
#if FLOAT_BITS == 64
    cube_low = T(fma)(T(residual)(u, u, -square), u, cube_low);
#endif

    const realv twelfth = K(1 / 12.0), twelfth_low = K(BY_WIDTH(-0x1p-27 / 3, 0x1p-56 / 3));
    realv sum = T(fma)(exponent, K(LN2_HIGH), T(fma)(cube, twelfth, u));
    // Taking the terms away again, largest first, leaves what the sum lost.
    realv rest = T(residual)(cube, twelfth, T(fma)(exponent, K(LN2_HIGH), -sum) + u);
    realv small = T(fma)(cube_low, twelfth, T(fma)(missed, slope, exponent * LN2_LOW));
    *low = T(fma)(cube, T(fma)(POLYNOMIAL(LONG_LOG, square), square, twelfth_low), small) + rest;
    return sum;
}

// exp(high + low). The high part goes into the result unrounded, so that little but the last sum
// rounds, and a power that is a float comes out exactly.
INLINE realv T(long_exp)(realv high, realv low) {
    // In float64 the low part can reach 0.1, which would carry r out of the polynomial's range.
    realv n = T(exponent_of_exp)(BY_WIDTH(high, high + low)) - ROUNDER;
    high = T(fma)(n, K(-LN2_HIGH), high);
    low = T(fma)(n, K(-LN2_LOW), low);
    realv r = high + low, p = POLYNOMIAL(EXPM1, r);
#if FLOAT_BITS == 32
    return T(scale)(T(fma)(p, r * r, low) + high + 1, n);
#else
    realv leading = high + 1, rest = 1 - leading + high + low;
    return T(scale)(leading + T(fma)(p, r * r, rest), n);
#endif
}

INLINE realv T(power)(realv x, realv y) {
    realv size = T(abs)(x), log_low, log_high = T(long_log)(size, &log_low), high = y * log_high;
    realv result = T(long_exp)(high, T(fma)(y, log_low, T(residual)(y, log_high, -high)));
    condition in_range = T(is_less)(T(abs)(high), K(-EXP_LOWEST));
    if (!T(any)(~(in_range & T(is_less)(K(0), x)))) return result;

    // Overflow, underflow and C99's special cases, which leave every other lane as it is.
    result = T(pick)(in_range, result, T(at_least)(high * INFINITY, K(0)));
    realv half = y * 0.5f;
    condition whole = T(is_equal)(T(rint)(y), y), even = T(is_equal)(T(rint)(half), half);
    result = T(pick)(T(is_equal)(size, K(1)) & whole, size, result);
    result = T(pick)(whole & ~even, T(copysign)(result, x), result);
    condition has_no_root = T(is_less)(x, K(0)) & T(is_less)(size, K(INFINITY));
    result = T(pick)(has_no_root & ~whole, K(NAN), result);
    return T(pick)(T(is_equal)(x, K(1)) | T(is_equal)(y, K(0)), K(1), result);
}

// The general power, as a function that is not inlined, for the lanes that short_power cannot do.
OUT_OF_LINE realv T(rare_power)(realv x, realv y) { return T(power)(x, y); }

// About 1 / sqrt(x), with at least three quarters of its bits right if x is positive and finite.
INLINE realv T(inverse_root)(realv x) {
#ifdef NATIVE_ROUGH_ROOT
    realv rough = T(rough_inverse_root)(x), miss = T(fma)(-(x * rough), rough, K(1));
    return T(fma)(rough * miss, BY_WIDTH(K(0.5f), T(fma)(miss, K(0.375), K(0.5))), rough);
#else
    return 1 / T(sqrt)(x);
#endif
}

// Returns high * factor. It also multiplies *low by `scale`, and adds the product's rounding error.
INLINE realv T(long_product)(realv high, realv factor, realv *low, realv scale) {
    realv product = high * factor;
    *low = T(fma)(*low, scale, T(residual)(high, factor, -product));
    return product;
}

// x to the power y, where y is the same multiple of a half in every lane, from 1.5 to 16 or from -16 to
// -0.5. It multiplies `count` copies of a base: x, 1 / x or 1 / sqrt(x). `miss` is the base's relative
// error, which is corrected at the end.
INLINE realv T(short_power)(realv x, realv y) {
    const int halves = (int)(2 * y[0]), has_root = halves % 2 != 0;
    const int count = halves > 0 ? halves / 2 : has_root ? -halves : -halves / 2;
    realv base = x, miss = K(0);
    if (halves < 0 && has_root) {
        base = T(inverse_root)(x);
        realv root = x * base;
        miss = T(fma)(T(residual)(x, base, -root), base, T(residual)(root, base, K(-1))) * -0.5f;
    } else if (halves < 0) {
        base = 1 / x;
        miss = T(residual)(-x, base, K(1));
    }
    realv high = base, low = K(0);
    UNROLLED for (int place = 4; place >= 0; place--) {
        if (count >> place < 2) continue;
        high = T(long_product)(high, high, &low, high + high);
        if (count >> place & 1) high = T(long_product)(high, base, &low, base);
    }
    if (halves > 0 && has_root) {
        realv root = T(sqrt)(x);
        high = T(long_product)(high, root, &low, root);
    }
    realv result = high + (halves < 0 ? T(fma)(high, miss * (real)count, low) : low);

    // Near either end of the range the low part is lost. A zero is too common to count as rare.
    const realv size = T(abs)(result), least = K(BY_WIDTH(0x1p-100, 0x1p-960));
    condition is_usual = T(is_less)(least, size) & T(is_less)(size, K(INFINITY));
    if (halves > 0) is_usual |= T(is_equal)(x, K(0)) & ~T(has_sign)(x);
    if (__builtin_expect(!T(any)(~is_usual), 1)) return result;
    return T(pick)(is_usual, result, T(rare_power)(x, y));
}

INLINE realv T(cbrt)(realv x) {
    // |x| = a * 8^n, where a is the mantissa times 2^rest, and rest is -1, 0 or 1.
    realv exponent, mantissa = T(split_exponent)(T(abs)(x), 1, &exponent);
    realv n = T(fma)(exponent, K(1 / 3.0), K(WHOLE)) - WHOLE, rest = T(fma)(n, K(-3), exponent);
    realv a = T(scale_a_little)(mantissa, rest);
    // The parabola goes through 2^(-rest / 3) at all three.
    realv parabola = T(fma)(T(fma)(rest, K(0.0268107879), K(-0.233110262)), rest, K(1));
    realv inverse = POLYNOMIAL(INVERSE_CBRT, mantissa) * parabola;
    // Steps of Newton's method, which need no division: on the inverse, and then on the root.
#if FLOAT_BITS == 64
    realv error = T(fma)(-(a * inverse), inverse * inverse, K(1));
    inverse = T(fma)(error, inverse * K(1 / 3.0), inverse);
#endif
    realv square = inverse * inverse, root = a * square;
#ifndef NATIVE_FMA
    // The last step is too rough to land on a perfect cube's root. Dropping the wrong bits does.
    root = root + BY_WIDTH(0x1p10f, 0x1p24) - BY_WIDTH(0x1p10f, 0x1p24);
#endif
    root = T(fma)(T(fma)(-(root * root), root, a), square * K(1 / 3.0), root);
    root = T(flip_sign)(T(scale_a_little)(root, n), (real_bits)x);
    // Zeros and infinities are their own roots.
    return T(pick)(T(is_equal)(x + x, x), x, root);
}

INLINE realv T(hypot)(realv x, realv y) {
    // Operands whose squares would leave the range are moved towards 1 by a power of two.
    const real limit = BY_WIDTH(0x1p50f, 0x1p450), move = BY_WIDTH(0x1p100f, 0x1p700);
    realv a = T(abs)(x), b = T(abs)(y), sum = a + b;
    realv there = T(pick)(T(is_less)(sum, K(1 / limit)), K(move), K(1));
    there = T(pick)(T(is_less)(K(limit), sum), K(1 / move), there);
    realv back = (realv)(2 * (real_bits)K(1) - (real_bits)there);
    realv result = T(sqrt)(T(fma)(a * there, a * there, (b * there) * (b * there))) * back;
    // An infinity outweighs a NaN.
    return T(pick)(T(is_equal)(a, K(INFINITY)) | T(is_equal)(b, K(INFINITY)), K(INFINITY), result);
}
