// The SIMD layer for AVX-512 F, BW, DQ and VL.
#pragma once

#define VECTOR_BYTES 64
#define REGISTER "v"
#define ROUND "vrndscale"
#include "simd_types.h"
#include "simd_x86.h"

// The types that the builtins ask for.
typedef char chars16 VECTOR(16);
typedef char chars32 VECTOR(32);
typedef char chars64 VECTOR(64);
typedef int ints16 VECTOR(64);

// Masks of the bytes, and of the 32-bit elements, among the first `count` bytes.
INLINE u64 first_bits(int count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }
INLINE u16 first_ints(int count) { return (1u << (count >> 2)) - 1; }

INLINE int any_lane(b8v m) { return __builtin_ia32_cvtb2mask512((chars64)m) != 0; }

INLINE void read_part(void *vector, int size, const void *p, int count, int element) {
    if (size == 16)
        *(chars16 *)vector = __builtin_ia32_loaddquqi128_mask(p, (chars16){0}, first_bits(count));
    else if (size == 32)
        *(chars32 *)vector = __builtin_ia32_loaddquqi256_mask(p, (chars32){0}, first_bits(count));
    else if (element < 4)
        *(chars64 *)vector = __builtin_ia32_loaddquqi512_mask(p, (chars64){0}, first_bits(count));
    else
        *(ints16 *)vector = __builtin_ia32_loaddqusi512_mask(p, (ints16){0}, first_ints(count));
}

INLINE void write_part(void *p, const void *vector, int size, int count, int element) {
    if (size == 16)
        __builtin_ia32_storedquqi128_mask(p, *(const chars16 *)vector, first_bits(count));
    else if (size == 32)
        __builtin_ia32_storedquqi256_mask(p, *(const chars32 *)vector, first_bits(count));
    else if (element < 4)
        __builtin_ia32_storedquqi512_mask(p, *(const chars64 *)vector, first_bits(count));
    else
        __builtin_ia32_storedqusi512_mask(p, *(const ints16 *)vector, first_ints(count));
}

#define DEFINE_PACKING(bits) \
    DEFINE_NARROWING(packed##bits, pack_##bits, intv, "vpmov" LANE_SUFFIX SUFFIX_##bits)
EACH_NARROW_WIDTH(DEFINE_PACKING)

// The instruction passes on a NaN in a; the mask keeps one in b. Testing b keeps the compare
// off the dependency chain of `total = maximum(total, next)`.
#define DEFINE_EXTREME(T, name, instruction)                         \
    INLINE T##v name##_##T(T##v a, T##v b) {                         \
        u16 ordered;                                                 \
        __asm__("vcmpord" SUFFIX_##T " %0, %0, %1\n\t"               \
                instruction SUFFIX_##T " %2, %0, %0%{%1%}"           \
                : "+v"(b), "=&Yk"(ordered) : REGISTER_OR_MEMORY(a)); \
        return b;                                                    \
    }
#define DEFINE_EXTREMES(T) DEFINE_EXTREME(T, maximum, "vmax") DEFINE_EXTREME(T, minimum, "vmin")
EACH_FLOAT(DEFINE_EXTREMES)

// scale_T(x, n) is x * 2^n, and exponent_T(x) the floor of log2 |x|. The mantissas lie from 1 up to
// 2, and from 0.75 up to 1.5; below zero they are NaNs. off_whole_T(x) is x - rint(x), or 0 for an
// infinity. All take denormals.
#define NATIVE_SCALE
#define DEFINE_EXPONENTS(T)                                                        \
    DEFINE_BINARY(T##v, scale_##T, "vscalef" SUFFIX_##T)                           \
    DEFINE_UNARY(T##v, exponent_##T, T##v, "vgetexp" SUFFIX_##T)                   \
    DEFINE_UNARY(T##v, mantissa_##T, T##v, "vgetmant" SUFFIX_##T " $12,")          \
    DEFINE_UNARY(T##v, centred_mantissa_##T, T##v, "vgetmant" SUFFIX_##T " $15,")  \
    DEFINE_UNARY(T##v, off_whole_##T, T##v, "vreduce" SUFFIX_##T " $8,")
EACH_FLOAT(DEFINE_EXPONENTS)

// rough_inverse_root_T(x) is 1 / sqrt(x) to 14 bits.
#define NATIVE_ROUGH_ROOT
#define DEFINE_ROUGH_ROOT(T) DEFINE_UNARY(T##v, rough_inverse_root_##T, T##v, "vrsqrt14" SUFFIX_##T)
EACH_FLOAT(DEFINE_ROUGH_ROOT)

// a ^= b & c. gcc takes two instructions when these hold floats.
#define XOR_MASKED(a, b, c) __asm__("vpternlogd $0x78, %2, %1, %0" : "+v"(a) : "v"(b), "v"(c))

#if LANE_BITS == 32
#define GCC_FMA_f32(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4)
#else
#define GCC_FMA_f32 __builtin_ia32_vfmaddps256
#define GCC_FMA_f64(a, b, c) __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4)
#endif

// gcc turns a blend into several instructions unless it is told to use a mask register, so
// math_conditions.h tells it. The last operand of a 512-bit comparison is the rounding mode.
#ifndef __clang__
#define MASK_REGISTERS
#if LANE_BITS == 32
typedef u16 lane_mask;
#define COMPARE_f32(a, b, predicate) __builtin_ia32_cmpps512_mask(a, b, predicate, -1, 4)
#define TEST_f32(a, b) __builtin_ia32_ptestmd512(a, b, -1)
#define MERGE_f32 __builtin_ia32_blendmps_512_mask
#else
typedef u8 lane_mask;
typedef long long longs8 VECTOR(64);
#define COMPARE_f32(a, b, predicate) __builtin_ia32_cmpps256_mask(a, b, predicate, -1)
#define COMPARE_f64(a, b, predicate) __builtin_ia32_cmppd512_mask(a, b, predicate, -1, 4)
#define TEST_f32(a, b) __builtin_ia32_ptestmd256(a, b, -1)
#define TEST_f64(a, b) __builtin_ia32_ptestmq512((longs8)(a), (longs8)(b), -1)
#define MERGE_f32 __builtin_ia32_blendmps_256_mask
#define MERGE_f64 __builtin_ia32_blendmpd_512_mask
#endif
#endif

#include "simd_portable.h"
