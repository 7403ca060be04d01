// exp, and the functions that are built on it. Part of math_functions.h.

// exp is 0 below the first of these, and infinite above the second. Intel's cores are ten times
// slower for a product that only just underflows, so the first lies well clear of that.
#define EXP_LOWEST BY_WIDTH(-125, -800)
#define EXP_HIGHEST BY_WIDTH(89, 710)
// From here on, exp(-x) is lost beside 1.
#define EXP_DWARFS_ONE BY_WIDTH(18, 40)

// n + ROUNDER, for the n that brings x - n ln(2) nearest to 0.
INLINE realv T(exponent_of_exp)(realv x) { return T(fma)(x, K(LOG2_E), K(ROUNDER)); }

INLINE realv T(subtract_ln2s)(realv x, realv n) {
    return T(fma)(n, K(-LN2_LOW), T(fma)(n, K(-LN2_HIGH), x));
}

// The next two are for |r| <= ln(2) / 2.
INLINE realv T(expm1_near_zero)(realv r) { return T(fma)(POLYNOMIAL(EXPM1, r), r * r, r); }

INLINE realv T(exp_near_zero)(realv r) {
    return BY_WIDTH(fma_f32(POLYNOMIAL(EXP, r), r, K(1)), expm1_near_zero_f64(r) + 1);
}

// exp(min(x, highest)).
INLINE realv T(exp_up_to)(realv x, real highest) {
#ifdef NATIVE_SCALE
    // The instruction that scales is slow for any underflow, unless what it scales is zero.
    condition is_kept = ~T(is_less)(x, K(BY_WIDTH(-104, -746)));
    x = T(at_most)(x, K(highest));
    realv n = T(exponent_of_exp)(x) - ROUNDER;
    return T(scale)(T(pick)(is_kept, T(exp_near_zero)(T(subtract_ln2s)(x, n)), K(0)), n);
#else
    x = T(clamp)(x, EXP_LOWEST, highest);
    realv n = T(exponent_of_exp)(x) - ROUNDER;
    return T(scale)(T(exp_near_zero)(T(subtract_ln2s)(x, n)), n);
#endif
}

INLINE realv T(exp)(realv x) { return T(exp_up_to)(x, EXP_HIGHEST); }

INLINE realv T(exp2)(realv x) {
#ifdef NATIVE_SCALE
    realv r = T(off_whole)(x), n = x - r;
#else
    x = T(clamp)(x, EXP_LOWEST * 1.5f, EXP_HIGHEST * 1.5f);
    realv n = x + WHOLE - WHOLE, r = x - n;
#endif
    return T(scale)(T(exp_near_zero)(r * K(LN2)), n);
}

INLINE realv T(expm1)(realv x) {
    realv clamped = T(clamp)(x, -EXP_DWARFS_ONE, EXP_HIGHEST);
    realv rounded = T(exponent_of_exp)(clamped);
    realv p = T(expm1_near_zero)(T(subtract_ln2s)(clamped, rounded - ROUNDER));
    // This works out half the result, because the largest 2^n is not a float.
    realv scale = T(power_of_two)(rounded, -1), half = T(fma)(scale, p, scale - 0.5f);
    return T(pick)(T(is_less)(T(abs)(x), K(BY_WIDTH(0x1p-25, 0x1p-54))), x, half + half);
}

// This form stays relatively accurate far below zero, and meets no denormal far above it.
INLINE realv T(sigmoid)(realv x) {
    realv e = T(exp_up_to)(x, EXP_DWARFS_ONE);
    return e / (e + 1);
}

// sinh and cosh use the addition formulas for |x| = n ln(2) + r, which need no division. Divided by 2^(n
// - 1), the first part's cosh is 1 + 4^-n and its sinh is 1 - 4^-n.
struct T(hyperbolic) { realv n, cosh_n, sinh_n, cosh_r_less_one, sinh_r; };

INLINE struct T(hyperbolic) T(hyperbolic_parts)(realv x) {
    realv size = T(at_most)(T(abs)(x), K(EXP_HIGHEST + 1));
    realv n = T(exponent_of_exp)(size) - ROUNDER, r = T(subtract_ln2s)(size, n), square = r * r;
    realv small = T(power_of_two)(T(fma)(T(at_most)(n, K(32)), K(-2), K(ROUNDER)), 0);
    return (struct T(hyperbolic)){n, 1 + small, 1 - small, POLYNOMIAL(COSH, square) * square,
                                  T(fma)(POLYNOMIAL(SINH, square), square * r, r)};
}

INLINE realv T(sinh)(realv x) {
    struct T(hyperbolic) h = T(hyperbolic_parts)(x);
    realv sum = T(fma)(h.sinh_n, h.cosh_r_less_one, T(fma)(h.cosh_n, h.sinh_r, h.sinh_n));
    return T(flip_sign)(T(scale)(sum, h.n - 1), (real_bits)x);
}

INLINE realv T(cosh)(realv x) {
    struct T(hyperbolic) h = T(hyperbolic_parts)(x);
    realv sum = T(fma)(h.sinh_n, h.sinh_r, T(fma)(h.cosh_n, h.cosh_r_less_one, h.cosh_n));
    return T(scale)(sum, h.n - 1);
}

// This uses the addition formula for x = n ln(2) / 2 + r. The first part's tanh is (2^n - 1) / (2^n +
// 1).
INLINE realv T(tanh)(realv x) {
    x = T(clamp)(x, BY_WIDTH(-9.5f, -20), BY_WIDTH(9.5f, 20));
    realv rounded = T(fma)(x, K(2 * LOG2_E), K(ROUNDER));
    // ln 2 in one part is inexact for large x, but there the quotient hardly depends on r.
    realv r = T(fma)(rounded - ROUNDER, K(-LN2 / 2), x), square = r * r;
    realv t = r * T(fma)(POLYNOMIAL(TANH, square), square, K(1));
    // Negating 1 - 2^n keeps the sign of a zero.
    realv scale = T(power_of_two)(rounded, 0), below = -(1 - scale), above = scale + 1;
    return T(fma)(above, t, below) / T(fma)(below, t, above);
}

INLINE realv T(erf)(realv x) {
    realv size = T(at_most)(T(abs)(x), K(BY_WIDTH(4, 6)));
    realv near = T(fma)(POLYNOMIAL(ERF, size * size), size, size);
    realv log_erfc = POLYNOMIAL(LOG_ERFC, BY_WIDTH(size, size - 1));
    realv rounded = T(exponent_of_exp)(log_erfc);
    realv r = T(fma)(rounded - ROUNDER, K(-LN2), log_erfc);
    realv far = T(fma)(-T(exp_near_zero)(r), T(power_of_two)(rounded, 0), K(1));
    return T(flip_sign)(T(pick)(T(is_less)(size, K(0.875)), near, far), (real_bits)x);
}
