// sin, cos, tan and their inverses. Part of math_functions.h.

#define HALF_PI 1.5707963267948966

// An angle n pi / 2 + rest, with the rest within about pi / 4. `quarters` has the last bits of n.
struct T(angle) { realv rest; real_bits quarters; };

// Each way of reducing holds pi / 2 in enough parts for the float that comes nearest to a multiple
// of it, among those up to its HUGE_ANGLE.
#undef HUGE_ANGLE
#ifdef NATIVE_FMA
#define HUGE_ANGLE BY_WIDTH(0x1p20f, 0x1p30)
INLINE struct T(angle) T(reduce_ordinary)(realv size) {
    realv rounded = T(fma)(size, K(1 / HALF_PI), K(WHOLE)), n = rounded - WHOLE;
    realv rest = T(fma)(n, K(-HALF_PI), size);
    rest = T(fma)(n, K(BY_WIDTH(0x1.777a5cp-25f, -0x1.1a62633145c07p-54)), rest);
    rest = T(fma)(n, K(BY_WIDTH(0x1.ee59dap-50f, 0x1.f1976b7ed8fbcp-110)), rest);
    return (struct T(angle)){rest, (real_bits)rounded};
}
#elif FLOAT_BITS == 32
// Without FMA, all parts but the last are short, so that their products with n are exact.
#define HUGE_ANGLE 0x1p21f
INLINE struct T(angle) T(reduce_ordinary)(realv size) {
    doubles n = WIDEN(size) * (1 / HALF_PI) + 0x1.8p52 - 0x1.8p52;
    doubles rest = WIDEN(size) - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34;
    realv rounded = __builtin_convertvector(n, realv) + WHOLE;
    return (struct T(angle)){__builtin_convertvector(rest, realv), (real_bits)rounded};
}
#else
#define HUGE_ANGLE 0x1p21
INLINE struct T(angle) T(reduce_ordinary)(realv size) {
    realv rounded = size * (1 / HALF_PI) + WHOLE, n = rounded - WHOLE;
    realv first = size - n * 0x1.921fb544p0, part = n * 0x1.0b4611a6p-34;
    realv second = first - part, lost = first - second - part;
    realv rest = second + (lost - n * 0x1.3198a2ep-69) - n * 0x1.b839a252049c1p-104;
    return (struct T(angle)){rest, (real_bits)rounded};
}
#endif

// The sine and the cosine of an angle's `rest`, with its `quarters`.
struct T(rotation) { realv sine, cosine; real_bits quarters; };

INLINE struct T(rotation) T(rotation_of)(struct T(angle) angle) {
    realv r = angle.rest, square = r * r;
    return (struct T(rotation)){T(fma)(POLYNOMIAL(SIN, square), square * r, r),
                            T(fma)(POLYNOMIAL(COS, square), square, K(1)), angle.quarters};
}

// The slow path, for huge angles. Every other lane comes out as on the quick path, where an infinity
// gives a NaN.
OUT_OF_LINE __attribute__((cold, const)) struct T(rotation) T(rotation_by_huge)(realv size) {
    struct T(angle) angle = T(reduce_ordinary)(size);
    for (int i = 0, quarters; i < LANES; i++) {
        if (!(size[i] > HUGE_ANGLE && size[i] < INFINITY)) continue;
        angle.rest[i] = reduce_huge_angle(size[i], &quarters);
        angle.quarters[i] = quarters;
    }
    return T(rotation_of)(angle);
}

// The rotation by |x|. The test for huge angles comes last, so that sin(x) and cos(x) can share all that
// is before it.
INLINE struct T(rotation) T(rotation_by)(realv x) {
    realv size = T(abs)(x);
    struct T(rotation) result = T(rotation_of)(T(reduce_ordinary)(size));
    condition is_huge = T(is_less)(K(HUGE_ANGLE), size);
    if (__builtin_expect(T(any)(is_huge), 0) && T(any)(is_huge & T(is_less)(size, K(INFINITY))))
        result = T(rotation_by_huge)(size);
    return result;
}

// Moves the bit that is worth `value`, 1 or 2, to the sign's place.
#define AS_SIGN(quarters, value) ((quarters) << (FLOAT_BITS - value))

INLINE realv T(sin)(realv x) {
    struct T(rotation) t = T(rotation_by)(x);
    real_bits sign = AS_SIGN(t.quarters, 2) ^ (real_bits)x;
    return T(flip_sign)(T(pick)(T(is_odd)(t.quarters), t.cosine, t.sine), sign);
}

INLINE realv T(cos)(realv x) {
    struct T(rotation) t = T(rotation_by)(x);
    real_bits sign = AS_SIGN(t.quarters + 1, 2);
    return T(flip_sign)(T(pick)(T(is_odd)(t.quarters), t.sine, t.cosine), sign);
}

INLINE realv T(tan)(realv x) {
    struct T(rotation) t = T(rotation_by)(x);
    condition is_odd = T(is_odd)(t.quarters);
    realv ratio = T(pick)(is_odd, t.cosine, t.sine) / T(pick)(is_odd, t.sine, t.cosine);
    return T(flip_sign)(ratio, AS_SIGN(t.quarters, 1) ^ (real_bits)x);
}

// arcsin(size) up to 0.5. Past that it is arccos(size) / 2, or arcsin(sqrt((1 - size) / 2)).
INLINE realv T(folded_arcsin)(realv size) {
    realv square = T(at_most)(size * size, T(fma)(size, K(-0.5f), K(0.5f)));
    realv s = T(pick)(T(is_less)(K(0.5), size), T(sqrt)(square), size);
    return T(fma)(POLYNOMIAL(ARCSIN, square) * square, s, s);
}

INLINE realv T(arcsin)(realv x) {
    realv size = T(abs)(x), angle = T(folded_arcsin)(size);
    return T(flip_sign)(T(pick)(T(is_less)(K(0.5), size), T(fma)(angle, K(-2), K(HALF_PI)), angle),
                        (real_bits)x);
}

INLINE realv T(arccos)(realv x) {
    realv size = T(abs)(x), angle = T(flip_sign)(T(folded_arcsin)(size), (real_bits)x);
    realv far = T(fma)(angle, K(2), T(pick)(T(is_less)(x, K(0)), K(2 * HALF_PI), K(0)));
    return T(pick)(T(is_less)(K(0.5), size), far, K(HALF_PI) - angle);
}

// arctan(t), for |t| <= 0.5.
INLINE realv T(arctan_near_zero)(realv t) {
    realv square = t * t;
    return T(fma)(POLYNOMIAL(ARCTAN, square), square * t, t);
}

// Measures the angle from the nearest of 0, pi / 4 and pi / 2.
INLINE realv T(arctan)(realv x) {
    realv size = T(abs)(x);
    condition past_first = T(is_less)(K(0.5), size), past_second = T(is_less)(K(2), size);
    realv rise = T(pick)(past_second, K(-1), T(pick)(past_first, size - 1, size));
    realv run = T(pick)(past_second, size, T(pick)(past_first, size + 1, K(1)));
    realv start = T(pick)(past_second, K(HALF_PI), T(pick)(past_first, K(HALF_PI / 2), K(0)));
    return T(flip_sign)(start + T(arctan_near_zero)(rise / run), (real_bits)x);
}

// Mirrors the point into the first octant, and measures from the nearer of that one's edges.
INLINE realv T(arctan2)(realv y, realv x) {
    realv up = T(abs)(y), across = T(abs)(x);
    condition is_steep = T(is_less)(across, up);
    realv a = T(pick)(is_steep, across, up), b = T(pick)(is_steep, up, across);
    // Two infinities are on the diagonal, and two zeros are not.
    condition near_axis = T(is_at_most)(a, b - a);
    // Halving keeps a + b finite.
    realv scale = T(pick)(T(is_less)(K(1), b), K(0.5f), K(1));
    realv rise = T(pick)(near_axis, a, (a - b) * scale);
    realv run = T(pick)(near_axis, b, T(fma)(a, scale, b * scale));
    realv angle = T(arctan_near_zero)(T(pick)(T(is_equal)(a, b), K(0), rise / run));
    angle = T(pick)(near_axis, angle, K(HALF_PI / 2) + angle);
    angle = T(pick)(is_steep, K(HALF_PI) - angle, angle);
    angle = T(pick)(T(has_sign)(x), K(2 * HALF_PI) - angle, angle);
    return T(flip_sign)(angle, (real_bits)y);
}
