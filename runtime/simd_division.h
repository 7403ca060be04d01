// Division with remainder, integer powers and shifts, with NumPy's result for every operand.
#pragma once

// This may fill two registers, so it is never an argument or a result.
typedef f64 doubles VECTOR(LANES * 8);
#define WIDEN(v) __builtin_convertvector(v, doubles)

// a / b, truncated, for b other than 0 and -1. No target divides integer vectors, but a float
// holds these quotients closely enough for truncation to be exact.
#if LANE_BITS <= 16
typedef i32 signed_words VECTOR(VECTOR_BYTES);
typedef u32 unsigned_words VECTOR(VECTOR_BYTES);
typedef f32 float_words VECTOR(VECTOR_BYTES);
// Each 32-bit word holds several lanes, which are divided one after another.
#define DEFINE_QUOTIENT(sign, lanes)                                                             \
    INLINE float_words sign##_part(lanes v, int shift) {                                         \
        sign##_words top = (sign##_words)((unsigned_words)v << (32 - LANE_BITS - shift));        \
        return __builtin_convertvector((signed_words)(top >> (32 - LANE_BITS)), float_words);    \
    }                                                                                            \
    INLINE lanes sign##_quotient(lanes a, lanes b) {                                             \
        unsigned_words result = {0};                                                             \
        UNROLLED for (int shift = 0; shift < 32; shift += LANE_BITS) {                           \
            float_words ratio = sign##_part(a, shift) / sign##_part(b, shift);                   \
            unsigned_words whole = (unsigned_words)__builtin_convertvector(ratio, signed_words); \
            result |= (whole & (uint_lane)-1) << shift;                                          \
        }                                                                                        \
        return (lanes)result;                                                                    \
    }
#elif LANE_BITS == 32
#define DEFINE_QUOTIENT(sign, lanes)                                \
    INLINE lanes sign##_quotient(lanes a, lanes b) {                \
        return __builtin_convertvector(WIDEN(a) / WIDEN(b), lanes); \
    }
#else
#define DEFINE_QUOTIENT(sign, lanes) \
    INLINE lanes sign##_quotient(lanes a, lanes b) { return a / b; }
#endif
DEFINE_QUOTIENT(signed, intv)
DEFINE_QUOTIENT(unsigned, uintv)

// Compilers turn division by a constant into a multiplication.
INLINE intv truncate_divide_signed(intv a, intv b) {
    intv special = (b == 0) | (b == -1), divisor = BLEND(special, 1, b);
    intv quotient = IS_CONSTANT(b[0]) ? a / divisor : signed_quotient(a, divisor);
    return BLEND(special, -a & b, quotient);
}

INLINE uintv truncate_divide_unsigned(uintv a, uintv b) {
    uintv zero = (uintv)(b == 0), divisor = b - zero;
    return ~zero & (IS_CONSTANT(b[0]) ? a / divisor : unsigned_quotient(a, divisor));
}

INLINE intv fmod_signed(intv a, intv b) {
    return (a - truncate_divide_signed(a, b) * b) & (b != 0);
}

INLINE uintv fmod_unsigned(uintv a, uintv b) {
    return (a - truncate_divide_unsigned(a, b) * b) & (uintv)(b != 0);
}

// A mask of the lanes in which truncating rounded a quotient up, given its remainder `rest`.
INLINE intv rounds_up(intv rest, intv b) { return (rest != 0) & ((rest ^ b) < 0); }

INLINE intv floor_divide_signed(intv a, intv b) {
    intv quotient = truncate_divide_signed(a, b);
    return quotient + (rounds_up(a - quotient * b, b) & (b != 0));
}

INLINE intv remainder_signed(intv a, intv b) {
    intv rest = fmod_signed(a, b);
    return rest + (rounds_up(rest, b) & b);
}

#define floor_divide_unsigned truncate_divide_unsigned
#define remainder_unsigned fmod_unsigned

INLINE uint_lane bits_in_any_lane(uintv v) {
    uint_lane bits = 0;
    for (int i = 0; i < LANES; i++) bits |= v[i];
    return bits;
}

INLINE uintv power_unsigned(uintv base, uintv exponent) {
    uintv result = (uintv){0} + 1;
    for (uint_lane left = bits_in_any_lane(exponent); left; left >>= 1) {
        result *= BLEND(-(exponent & 1), base, 1);
        base *= base;
        exponent >>= 1;
    }
    return result;
}

// A negative exponent gives the truncated reciprocal, which is 0 unless the base is 1 or -1.
INLINE intv power_signed(intv base, intv exponent) {
    intv negative = exponent < 0;
    intv result = (intv)power_unsigned((uintv)base, (uintv)BLEND(negative, exponent & 1, exponent));
    return result & (~negative | (base == 1) | (base == -1));
}

// A count past the lane's width, or a negative one, shifts every bit out.
INLINE uintv left_shift_unsigned(uintv a, uintv count) {
    return (a << (count & (LANE_BITS - 1))) & (uintv)(count < LANE_BITS);
}

INLINE uintv right_shift_unsigned(uintv a, uintv count) {
    return (a >> (count & (LANE_BITS - 1))) & (uintv)(count < LANE_BITS);
}

INLINE intv left_shift_signed(intv a, intv count) {
    return (intv)left_shift_unsigned((uintv)a, (uintv)count);
}

INLINE intv right_shift_signed(intv a, intv count) {
    return a >> BLEND((intv)((uintv)count < LANE_BITS), count, LANE_BITS - 1);
}

// Defines each function for an integer type: it works on the whole lane, and wraps the result.
#define DEFINE_WRAPPED(name, bits)                                            \
    INLINE i##bits##v name##_i##bits(i##bits##v a, i##bits##v b) {            \
        return wrap_i##bits(name##_signed(a, b));                             \
    }                                                                         \
    INLINE u##bits##v name##_u##bits(u##bits##v a, u##bits##v b) {            \
        return wrap_u##bits((u##bits##v)name##_unsigned((uintv)a, (uintv)b)); \
    }
#define DEFINE_INTEGER_DIVISION(bits)                                        \
    DEFINE_WRAPPED(truncate_divide, bits) DEFINE_WRAPPED(floor_divide, bits) \
    DEFINE_WRAPPED(fmod, bits) DEFINE_WRAPPED(remainder, bits)               \
    DEFINE_WRAPPED(left_shift, bits) DEFINE_WRAPPED(right_shift, bits)       \
    DEFINE_WRAPPED(power, bits)
EACH_WIDTH(DEFINE_INTEGER_DIVISION)

// rest_of_T is size - quotient * step, exactly, for a whole quotient below LONG_QUOTIENT_T.
#if LANE_BITS >= 32
#define LONG_QUOTIENT_f32 0x1p24f
INLINE f32v rest_of_f32(f32v size, f32v quotient, f32v step) {
#ifdef NATIVE_FMA
    return fma_f32(-quotient, step, size);
#else
    return __builtin_convertvector(WIDEN(size) - WIDEN(quotient) * WIDEN(step), f32v);
#endif
}
#endif

#if LANE_BITS == 64 && defined NATIVE_FMA
#define LONG_QUOTIENT_f64 0x1p53
INLINE f64v rest_of_f64(f64v size, f64v quotient, f64v step) {
    return fma_f64(-quotient, step, size);
}
#elif LANE_BITS == 64
#define LONG_QUOTIENT_f64 0x1p24
INLINE f64v rest_of_f64(f64v size, f64v quotient, f64v step) {
    f64v step_high = (f64v)((f64_bits)step & -((i64)1 << 27));
    return size - quotient * step_high - quotient * (step - step_high);
}
#endif

// A quotient below LONG_QUOTIENT_T truncates to the right whole number or to the next. Larger ones go to
// libm, but not those of an infinity or by zero, which unused lanes often hold.
#define LIBM_FMOD_f32 __builtin_fmodf
#define LIBM_FMOD_f64 __builtin_fmod
#define DEFINE_FMOD(T)                                                                    \
    OUT_OF_LINE T##v libm_fmod_##T(T##v a, T##v b) {                                      \
        for (int i = 0; i < LANES; i++) a[i] = LIBM_FMOD_##T(a[i], b[i]);                 \
        return a;                                                                         \
    }                                                                                     \
    INLINE T##v fmod_##T(T##v a, T##v b) {                                                \
        T##v size = abs_##T(a), step = abs_##T(b), quotient = trunc_##T(size / step);     \
        T##_bits is_long = quotient >= LONG_QUOTIENT_##T;                                 \
        if (any_lane(to_bool(is_long & (size < INFINITY) & (step > 0))))                  \
            return libm_fmod_##T(a, b);                                                   \
        T##v rest = blend_##T(size < step, size, rest_of_##T(size, quotient, step));      \
        return copysign_##T(blend_##T(rest < 0, rest + step, rest), a);                   \
    }
EACH_FLOAT(DEFINE_FMOD)

// Python's rules: the remainder takes the divisor's sign, and the quotient agrees with it.
#define DEFINE_FLOAT_DIVISION(T)                                                   \
    INLINE T##_bits rounds_up_##T(T##v rest, T##v b) {                             \
        return (rest != 0) & ((rest < 0) ^ (b < 0));                               \
    }                                                                              \
    INLINE T##v remainder_##T(T##v a, T##v b) {                                    \
        T##v rest = fmod_##T(a, b);                                                \
        return copysign_##T(blend_##T(rounds_up_##T(rest, b), rest + b, rest), b); \
    }                                                                              \
    INLINE T##v floor_divide_##T(T##v a, T##v b) {                                 \
        T##v rest = fmod_##T(a, b), ratio = a / b, close = (a - rest) / b;         \
        close = blend_##T(rounds_up_##T(rest, b), close - 1, close);               \
        T##v whole = floor_##T(close);                                             \
        whole = blend_##T(close - whole > (T)0.5, whole + 1, whole);               \
        return blend_##T(b == 0, ratio, copysign_##T(whole, ratio));               \
    }
EACH_FLOAT(DEFINE_FLOAT_DIVISION)
