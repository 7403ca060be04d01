// The instructions that AVX2 and AVX-512 spell alike. Inline assembly is the same for gcc and clang and
// for every register width, and spares each kernel the 100 ms that immintrin.h takes to parse.
#pragma once

// Given the choice, clang puts an operand in memory even when it is already in a register.
#ifdef __clang__
#define REGISTER_OR_MEMORY REGISTER
#else
#define REGISTER_OR_MEMORY REGISTER "m"
#endif

#define DEFINE_UNARY(result, name, operand, instruction)                          \
    INLINE result name(operand a) {                                               \
        result r;                                                                 \
        __asm__(instruction " %1, %0" : "=" REGISTER(r) : REGISTER_OR_MEMORY(a)); \
        return r;                                                                 \
    }

// The same as DEFINE_UNARY, for instructions that cannot read memory.
#define DEFINE_NARROWING(result, name, operand, instruction)            \
    INLINE result name(operand a) {                                     \
        result r;                                                       \
        __asm__(instruction " %1, %0" : "=" REGISTER(r) : REGISTER(a)); \
        return r;                                                       \
    }

#define DEFINE_BINARY(type, name, instruction)                                                     \
    INLINE type name(type a, type b) {                                                             \
        type r;                                                                                    \
        __asm__(instruction " %2, %1, %0" : "=" REGISTER(r) : REGISTER(a), REGISTER_OR_MEMORY(b)); \
        return r;                                                                                  \
    }

// max_or_second_T gives its second operand for a NaN in either.
#define NATIVE_SECOND_ON_NAN

#define SUFFIX_8 "b"
#define SUFFIX_16 "w"
#define SUFFIX_32 "d"
#define SUFFIX_64 "q"
#define SUFFIX_f32 "ps"
#define SUFFIX_f64 "pd"
#define LANE_SUFFIX PASTE(SUFFIX_, LANE_BITS)

#define DEFINE_UNPACKING(bits)                                                            \
    DEFINE_UNARY(intv, unpack_u##bits, packed##bits, "vpmovzx" SUFFIX_##bits LANE_SUFFIX) \
    DEFINE_UNARY(intv, unpack_i##bits, packed##bits, "vpmovsx" SUFFIX_##bits LANE_SUFFIX)
EACH_NARROW_WIDTH(DEFINE_UNPACKING)

#if LANE_BITS < 64 || VECTOR_BYTES == 64
#define NATIVE_INTEGER_EXTREMES
DEFINE_BINARY(intv, maximum_signed, "vpmaxs" LANE_SUFFIX)
DEFINE_BINARY(intv, minimum_signed, "vpmins" LANE_SUFFIX)
DEFINE_BINARY(uintv, maximum_unsigned, "vpmaxu" LANE_SUFFIX)
DEFINE_BINARY(uintv, minimum_unsigned, "vpminu" LANE_SUFFIX)
#endif

// Defines a maximum or minimum for filters.h, whose integers may be narrower than the lane.
#define DEFINE_FULL_EXTREME(T, name, extreme, sign, bits) \
    DEFINE_BINARY(T##_fullv, name##_##T##_full, "vp" extreme sign SUFFIX_##bits)

#if LANE_BITS >= 32
#define NATIVE_FLOAT16
DEFINE_UNARY(f32v, unpack_f16, packed16, "vcvtph2ps")
DEFINE_NARROWING(packed16, pack_f16, f32v, "vcvtps2ph $0,")
#endif

// These conversions give the lowest integer for NaN and for a value that does not fit.
#if LANE_BITS == 32
#define NATIVE_TRUNCATE_32
DEFINE_UNARY(intv, truncate_32, f32v, "vcvttps2dq")
#elif LANE_BITS == 64
#define NATIVE_TRUNCATE_32
DEFINE_NARROWING(packed32, truncate_and_pack_32, f64v, "vcvttpd2dq")
INLINE intv truncate_32(f64v v) { return unpack_i32(truncate_and_pack_32(v)); }
#if VECTOR_BYTES == 64
#define NATIVE_TRUNCATE_64
DEFINE_UNARY(intv, truncate_64, f64v, "vcvttpd2qq")
#endif
#endif

// vmax and vmin give their second operand when either is a NaN.
#define NATIVE_FLOAT_EXTREMES
#define NATIVE_ROUNDING
#define DEFINE_FLOAT_INSTRUCTIONS(T)                                                     \
    DEFINE_BINARY(T##v, max_or_second_##T, "vmax" SUFFIX_##T)                            \
    DEFINE_BINARY(T##v, min_or_second_##T, "vmin" SUFFIX_##T)                            \
    INLINE T##v at_least_##T(T##v v, T##v limit) { return max_or_second_##T(limit, v); } \
    INLINE T##v at_most_##T(T##v v, T##v limit) { return min_or_second_##T(limit, v); }  \
    DEFINE_UNARY(T##v, sqrt_##T, T##v, "vsqrt" SUFFIX_##T)                               \
    DEFINE_UNARY(T##v, rint_##T, T##v, ROUND SUFFIX_##T " $8,")                          \
    DEFINE_UNARY(T##v, floor_##T, T##v, ROUND SUFFIX_##T " $9,")                         \
    DEFINE_UNARY(T##v, ceil_##T, T##v, ROUND SUFFIX_##T " $10,")                         \
    DEFINE_UNARY(T##v, trunc_##T, T##v, ROUND SUFFIX_##T " $11,")
EACH_FLOAT(DEFINE_FLOAT_INSTRUCTIONS)

#if LANE_BITS == 8 && !(VECTOR_BYTES == 64 && defined __AVX512VBMI__)
// vpshufb looks only within each 128-bit block, so each block of v is copied to all and looked up.
#define NATIVE_PERMUTE
DEFINE_BINARY(intv, permute_within_blocks, "vpshufb")

INLINE intv permute_lanes(intv v, intv indices) {
    typedef i64 words VECTOR(VECTOR_BYTES);
    words w = (words)v;
#if VECTOR_BYTES == 64
    words blocks[] = {SHUFFLE(w, w, 0, 1, 0, 1, 0, 1, 0, 1), SHUFFLE(w, w, 2, 3, 2, 3, 2, 3, 2, 3),
                      SHUFFLE(w, w, 4, 5, 4, 5, 4, 5, 4, 5), SHUFFLE(w, w, 6, 7, 6, 7, 6, 7, 6, 7)};
#else
    words blocks[] = {SHUFFLE(w, w, 0, 1, 0, 1), SHUFFLE(w, w, 2, 3, 2, 3)};
#endif
    intv result = permute_within_blocks((intv)blocks[0], indices);
    UNROLLED for (int i = 1; i < VECTOR_BYTES / 16; i++) {
        intv offered = permute_within_blocks((intv)blocks[i], indices);
        result = BLEND(indices >= (i8)(16 * i), offered, result);
    }
    return result;
}
#elif LANE_BITS == 32 || VECTOR_BYTES == 64
#define NATIVE_PERMUTE
DEFINE_BINARY(intv, look_up, "vperm" LANE_SUFFIX)
INLINE intv permute_lanes(intv v, intv indices) { return look_up(indices, v); }
#endif
