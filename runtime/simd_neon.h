// The SIMD layer for AArch64. Inline assembly spares each kernel the parsing of arm_neon.h.
#pragma once

#define VECTOR_BYTES 16
#define SIGNED_INPUTS // of the dot products in quads.h
#include "simd_types.h"
#include "simd_128.h"

#define DEFINE_UNARY(result, name, operand, instruction) \
    INLINE result name(operand a) {                      \
        result r;                                        \
        __asm__(instruction : "=w"(r) : "w"(a));         \
        return r;                                        \
    }

#define DEFINE_BINARY(type, name, instruction, shape)                                          \
    INLINE type name(type a, type b) {                                                         \
        type r;                                                                                \
        __asm__(instruction " %0" shape ", %1" shape ", %2" shape : "=w"(r) : "w"(a), "w"(b)); \
        return r;                                                                              \
    }

#if LANE_BITS == 8
#define LANE_SHAPE ".16b"
#elif LANE_BITS == 16
#define LANE_SHAPE ".8h"
#elif LANE_BITS == 32
#define LANE_SHAPE ".4s"
#define SHAPE_f32 ".4s"
#define GCC_FMA_f32 __builtin_aarch64_fmav4sf
#else
#define SHAPE_f32 ".2s"
#define SHAPE_f64 ".2d"
#define GCC_FMA_f32 __builtin_aarch64_fmav2sf
#define GCC_FMA_f64 __builtin_aarch64_fmav2df
#endif

#if LANE_BITS < 64
#define NATIVE_INTEGER_EXTREMES
DEFINE_BINARY(intv, maximum_signed, "smax", LANE_SHAPE)
DEFINE_BINARY(intv, minimum_signed, "smin", LANE_SHAPE)
DEFINE_BINARY(uintv, maximum_unsigned, "umax", LANE_SHAPE)
DEFINE_BINARY(uintv, minimum_unsigned, "umin", LANE_SHAPE)
#endif

// These define a maximum or minimum for filters.h, whose integers may be narrower than the lane.
#define SHAPE_8 ".16b"
#define SHAPE_16 ".8h"
#define SHAPE_32 ".4s"
#define DEFINE_FULL_EXTREME(T, name, extreme, sign, bits) \
    DEFINE_BINARY(T##_fullv, name##_##T##_full, sign extreme, SHAPE_##bits)

// Both convert four lanes, of which a 64-bit kernel uses two.
#if LANE_BITS >= 32
#define NATIVE_FLOAT16
DEFINE_UNARY(f32v, unpack_f16, packed16, "fcvtl %0.4s, %1.4h")
DEFINE_UNARY(packed16, pack_f16, f32v, "fcvtn %0.4h, %1.4s")
#endif

// fmax and fmin pass on a NaN in either operand.
#define NATIVE_FLOAT_EXTREMES
#define NATIVE_ROUNDING
#define DEFINE_LANEWISE(T, name, instruction) \
    DEFINE_UNARY(T##v, name##_##T, T##v, instruction " %0" SHAPE_##T ", %1" SHAPE_##T)
#define DEFINE_FLOAT_INSTRUCTIONS(T)                     \
    DEFINE_BINARY(T##v, maximum_##T, "fmax", SHAPE_##T)  \
    DEFINE_BINARY(T##v, minimum_##T, "fmin", SHAPE_##T)  \
    DEFINE_BINARY(T##v, at_least_##T, "fmax", SHAPE_##T) \
    DEFINE_BINARY(T##v, at_most_##T, "fmin", SHAPE_##T)  \
    DEFINE_LANEWISE(T, sqrt, "fsqrt")                    \
    DEFINE_LANEWISE(T, rint, "frintn")                   \
    DEFINE_LANEWISE(T, floor, "frintm")                  \
    DEFINE_LANEWISE(T, ceil, "frintp")                   \
    DEFINE_LANEWISE(T, trunc, "frintz")
EACH_FLOAT(DEFINE_FLOAT_INSTRUCTIONS)

#define NATIVE_PERMUTE
INLINE intv permute_lanes(intv v, intv indices) {
    // tbl moves bytes: each lane asks for index * width + 0, 1, ... width - 1.
    const uint_lane each_byte = (uint_lane)(0x0101010101010101u * (LANE_BITS / 8));
    uintv bytes = (uintv)indices * each_byte + (uint_lane)0x0706050403020100u;
    intv r;
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(r) : "w"(v), "w"(bytes));
    return r;
}

#include "simd_portable.h"
