// The exact operations on vectors of floats, and the casts to and from them.
#pragma once

// blend_T is select_T for a mask that comes straight from comparing T.
#define DEFINE_FLOAT(T)                                                                      \
    INLINE T##v splat_##T(T value) { return value - (T##v){0}; }                             \
    INLINE T##v blend_##T(T##_bits m, T##v yes, T##v no) {                                   \
        HIDE_ORIGINS(yes, no);                                                               \
        return (T##v)BLEND(m, (T##_bits)yes, (T##_bits)no);                                  \
    }                                                                                        \
    INLINE T##v select_##T(b8v m, T##v yes, T##v no) {                                       \
        return blend_##T(CONVERT_BITS(m, T##_bits), yes, no);                                \
    }                                                                                        \
    INLINE T##v abs_##T(T##v v) { return (T##v)((T##_bits)v & ~(T##_bits)splat_##T(-0.0)); } \
    INLINE T##v copysign_##T(T##v v, T##v sign) {                                            \
        return (T##v)BLEND((T##_bits)splat_##T(-0.0), (T##_bits)sign, (T##_bits)v);          \
    }                                                                                        \
    INLINE T##v sign_##T(T##v v) {                                                           \
        T##v unit = blend_##T(v == v, copysign_##T(splat_##T(1), v), v);                     \
        return blend_##T(v == 0, splat_##T(0), unit);                                        \
    }                                                                                        \
    DEFINE_FIRST_LANES(T)
EACH_FLOAT(DEFINE_FLOAT)

// fma_T is a * b + c, rounded once where the target can. With NATIVE_FMA, it is sure to be.
#ifdef GCC_FMA_f32
#define NATIVE_FMA
#endif
#if defined __clang__
#define DEFINE_FMA(T)                                      \
    INLINE T##v fma_##T(T##v a, T##v b, T##v c) {          \
        _Pragma("clang fp contract(on)") return a * b + c; \
    }
#elif defined GCC_FMA_f32
#define DEFINE_FMA(T) INLINE T##v fma_##T(T##v a, T##v b, T##v c) { return GCC_FMA_##T(a, b, c); }
#else
#define DEFINE_FMA(T) INLINE T##v fma_##T(T##v a, T##v b, T##v c) { return a * b + c; }
#endif
EACH_FLOAT(DEFINE_FMA)

// at_least_T and at_most_T are maximum and minimum for a limit that is known not to be a NaN.
#ifndef NATIVE_FLOAT_EXTREMES
#define DEFINE_EXTREMES(T)                                                                        \
    INLINE T##v nan_where_##T(T##_bits m, T##v v) { return (T##v)((T##_bits)v | m); }             \
    INLINE T##v at_least_##T(T##v v, T##v limit) { return blend_##T(limit > v, limit, v); }       \
    INLINE T##v at_most_##T(T##v v, T##v limit) { return blend_##T(limit < v, limit, v); }        \
    INLINE T##v maximum_##T(T##v a, T##v b) { return nan_where_##T(b != b, at_least_##T(a, b)); } \
    INLINE T##v minimum_##T(T##v a, T##v b) { return nan_where_##T(b != b, at_most_##T(a, b)); }
EACH_FLOAT(DEFINE_EXTREMES)
#endif

#ifndef NATIVE_ROUNDING
// Floats from this size up are whole numbers, so adding it rounds a smaller one.
#define WHOLE_f32 0x1p23f
#define WHOLE_f64 0x1p52
#define SQRT_f32 __builtin_sqrtf
#define SQRT_f64 __builtin_sqrt
#define DEFINE_ROUNDING(T)                                                                    \
    INLINE T##v sqrt_##T(T##v v) {                                                            \
        UNROLLED for (int i = 0; i < LANES; i++) v[i] = SQRT_##T(v[i]);                       \
        return v;                                                                             \
    }                                                                                         \
    INLINE T##v rint_##T(T##v v) {                                                            \
        T##v size = abs_##T(v);                                                               \
        return blend_##T(size < WHOLE_##T, copysign_##T(size + WHOLE_##T - WHOLE_##T, v), v); \
    }                                                                                         \
    INLINE T##v floor_##T(T##v v) {                                                           \
        T##v nearest = rint_##T(v);                                                           \
        return blend_##T(nearest > v, nearest - 1, nearest);                                  \
    }                                                                                         \
    INLINE T##v ceil_##T(T##v v) { return -floor_##T(-v); }                                   \
    INLINE T##v trunc_##T(T##v v) { return copysign_##T(floor_##T(abs_##T(v)), v); }
EACH_FLOAT(DEFINE_ROUNDING)
#endif

#if LANE_BITS >= 32

#ifndef NATIVE_FLOAT16
INLINE f32v unpack_f16(packed16 packed) {
    f32_bits half = CONVERT_BITS(unpack_u16(packed), f32_bits);
    f32_bits size = half & 0x7fff;
    // The exponents' biases differ by 112; infinity and NaN move up twice as far.
    f32_bits normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & (112 << 23));
    f32v denormal = __builtin_convertvector(size, f32v) * 0x1p-24f;
    f32v result = blend_f32(size < 0x400, denormal, (f32v)normal);
    return (f32v)((f32_bits)result | ((half > 0x7fff) & INT32_MIN));
}

INLINE packed16 pack_f16(f32v v) {
    f32v size = at_most_f32(abs_f32(v), splat_f32(0x1p16f));
    f32_bits bits = (f32_bits)size;
    f32_bits normal = (bits - (112 << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
    // Beside 0.5, a float32's last bit is worth that of a denormal float16.
    f32_bits denormal = (f32_bits)(size + 0.5f) - (f32_bits)splat_f32(0.5f);
    f32_bits half = BLEND(size < 0x1p-14f, denormal, normal);
    half = BLEND(v != v, 0x7e00, half) | (((f32_bits)v >> 16) & 0x8000);
    return pack_16(CONVERT_BITS(half, intv));
}
#endif

INLINE f16v round_f16(f32v v) { return unpack_f16(pack_f16(v)); }

// These reinterpret an integer as a float of its width, and the other way round.
#define BITS_AS_f16(v) unpack_f16(pack_16(v))
#define BITS_AS_f32(v) ((f32v)F32_FROM_LANES(v))
#define BITS_AS_f64(v) ((f64v)(v))
#define BITS_OF_f16(v) unpack_i16(pack_f16(v))
#define BITS_OF_f32(v) F32_TO_LANES(v)
#define BITS_OF_f64(v) (v)

// splat_f16 takes a float that float16 can hold.
#define splat_f16 splat_f32
#define select_f16 select_f32
#define first_lanes_f16 first_lanes_f32
#define maximum_f16 maximum_f32
#define minimum_f16 minimum_f32

// These two also serve the narrower integers.
INLINE f32v f32_from_i32(i32v v) {
    return __builtin_convertvector(CONVERT_BITS(v, f32_bits), f32v);
}

INLINE f32v f32_from_u32(u32v v) { return __builtin_convertvector(v, f32v); }

// Casts from the lane's own float type F to integers saturate, and give 0 for NaN. The largest
// value of a lane-wide integer is not a float, so it is put in after the conversion.
#ifdef NATIVE_SECOND_ON_NAN
// The test for NaN runs beside the clamping, which shortens a quantizing epilogue's chain.
#define DEFINE_NARROW_CAST(T, F, lowest, highest)                                            \
    INLINE T##v T##_from_##F(F##v v) {                                                       \
        const F##v above = max_or_second_##F(v, splat_##F(lowest));                          \
        const intv whole = __builtin_convertvector(at_most_##F(above, splat_##F(highest)), intv); \
        return lowest ? whole & (intv)(v == v) : whole;                                      \
    }
#else
#define DEFINE_NARROW_CAST(T, F, lowest, highest)                                        \
    INLINE T##v T##_from_##F(F##v v) {                                                   \
        v = lowest ? at_least_##F(blend_##F(v == v, v, splat_##F(0)), splat_##F(lowest)) \
                   : blend_##F(v > 0, v, splat_##F(0));                                  \
        return __builtin_convertvector(at_most_##F(v, splat_##F(highest)), intv);        \
    }
#endif
#define DEFINE_WIDE_CAST(T, F, lowest, highest)                                                    \
    INLINE T##v T##_from_##F(F##v v) {                                                             \
        F##v inside = blend_##F(v < (F)highest, at_least_##F(v, splat_##F(lowest)), splat_##F(0)); \
        T##v result = __builtin_convertvector(inside, T##v);                                       \
        return select_##T(v >= (F)highest, splat_##T(highest), result);                            \
    }
#define DEFINE_CASTS(define, F, bits) \
    define(i##bits, F, INT##bits##_MIN, INT##bits##_MAX) define(u##bits, F, 0, UINT##bits##_MAX)
#endif

#if LANE_BITS == 32
DEFINE_CASTS(DEFINE_NARROW_CAST, f32, 8)
DEFINE_CASTS(DEFINE_NARROW_CAST, f32, 16)
DEFINE_CASTS(DEFINE_WIDE_CAST, f32, 32)
#elif LANE_BITS == 64
DEFINE_CASTS(DEFINE_NARROW_CAST, f64, 8)
DEFINE_CASTS(DEFINE_NARROW_CAST, f64, 16)
DEFINE_CASTS(DEFINE_NARROW_CAST, f64, 32)
DEFINE_CASTS(DEFINE_WIDE_CAST, f64, 64)

INLINE f64v f64_from_f32(f32v v) { return __builtin_convertvector(v, f64v); }
INLINE f64v f64_from_i64(i64v v) { return __builtin_convertvector(v, f64v); }
INLINE f64v f64_from_u64(u64v v) { return __builtin_convertvector(v, f64v); }
INLINE f32v f32_from_f64(f64v v) { return __builtin_convertvector(v, f32v); }

#define DEFINE_CASTS_FROM_F32(bits)                                                              \
    INLINE i##bits##v i##bits##_from_f32(f32v v) { return i##bits##_from_f64(f64_from_f32(v)); } \
    INLINE u##bits##v u##bits##_from_f32(f32v v) { return u##bits##_from_f64(f64_from_f32(v)); }
EACH_WIDTH(DEFINE_CASTS_FROM_F32)

// A value that is rounded twice comes out right if the first rounding is to odd: the bits that it
// loses are folded into the last one kept, so a near tie cannot become a tie.
INLINE intv round_to_odd(intv v, int lost_bits) {
    const i64 lost = ((i64)1 << lost_bits) - 1;
    return (v | ((v & lost) + lost)) & ~lost;
}

INLINE f16v f16_from_f64(f64v v) {
    return round_f16(f32_from_f64((f64v)round_to_odd((intv)v, 29)));
}

// On AArch64 clang converts these through float64 even when asked for float32.
INLINE f32v f32_from_i64(i64v v) {
    b8v too_long = (v > (i64)1 << 53) | (v < -((i64)1 << 53));
    return f32_from_f64(f64_from_i64(select_i64(too_long, round_to_odd(v, 11), v)));
}

INLINE f32v f32_from_u64(u64v v) {
    b8v too_long = v > (u64)1 << 53;
    return f32_from_f64(f64_from_u64(select_u64(too_long, (u64v)round_to_odd((intv)v, 11), v)));
}
#endif

// T_wrapped_from_F is NumPy's cast on x86-64. It truncates to int32, or to int64 if int32 cannot
// hold T, with the lowest value for NaN and for what does not fit. Then it wraps.
#define DEFINE_TRUNCATE(F, bits)                                                              \
    INLINE intv truncate_##bits(F##v v) {                                                     \
        const F##v lowest = splat_##F(INT##bits##_MIN);                                       \
        return __builtin_convertvector(blend_##F(abs_##F(v) < -lowest, v, lowest), intv);     \
    }
#define DEFINE_WRAPPING_CAST(T, F, bits) \
    INLINE T##v T##_wrapped_from_##F(F##v v) { return wrap_##T(truncate_##bits(v)); }
#define DEFINE_NARROW_WRAPPING_CASTS(F)                              \
    DEFINE_WRAPPING_CAST(i8, F, 32) DEFINE_WRAPPING_CAST(u8, F, 32)  \
    DEFINE_WRAPPING_CAST(i16, F, 32) DEFINE_WRAPPING_CAST(u16, F, 32)

#if LANE_BITS == 32
#ifndef NATIVE_TRUNCATE_32
DEFINE_TRUNCATE(f32, 32)
#endif
DEFINE_NARROW_WRAPPING_CASTS(f32)
#define i32_wrapped_from_f32 truncate_32

// These lanes cannot hold int64, so the nearest multiple of 2^32 is taken off first, which is exact.
// Floats from 2^55 up are such multiples themselves, so adding 2^55 rounds a smaller one to them.
INLINE u32v u32_wrapped_from_f32(f32v v) {
    const f32v large = copysign_f32(splat_f32(0x1p55f), v), rest = v - ((v + large) - large);
    return (u32v)(truncate_32(rest) & (abs_f32(v) < 0x1p55f));
}
#elif LANE_BITS == 64
#ifndef NATIVE_TRUNCATE_32
DEFINE_TRUNCATE(f64, 32)
#endif
#ifndef NATIVE_TRUNCATE_64
DEFINE_TRUNCATE(f64, 64)
#endif
DEFINE_NARROW_WRAPPING_CASTS(f64)
DEFINE_WRAPPING_CAST(u32, f64, 64)
#define i32_wrapped_from_f64 truncate_32
#define i64_wrapped_from_f64 truncate_64

// Values from 2^63 up to 2^64 are kept. Taking 2^64 off one is exact, and leaves its low 64 bits.
INLINE u64v u64_wrapped_from_f64(f64v v) {
    return (u64v)truncate_64(blend_f64((v >= 0x1p63) & (v < 0x1p64), v - 0x1p64, v));
}

#define DEFINE_WRAPPING_CAST_FROM_F32(T) \
    INLINE T##v T##_wrapped_from_f32(f32v v) { return T##_wrapped_from_f64(f64_from_f32(v)); }
#define DEFINE_WRAPPING_CASTS_FROM_F32(bits) \
    DEFINE_WRAPPING_CAST_FROM_F32(i##bits) DEFINE_WRAPPING_CAST_FROM_F32(u##bits)
EACH_WIDTH(DEFINE_WRAPPING_CASTS_FROM_F32)
#endif
