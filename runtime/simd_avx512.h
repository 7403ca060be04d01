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

// scale_T(x, n) is x * 2^n, and x is mantissa_T(x) * 2^exponent_T(x). The mantissa is from 1 up to
// 2, or a NaN below zero. All three take denormals.
#define NATIVE_EXPONENTS
#define DEFINE_EXPONENTS(T)                                       \
    DEFINE_BINARY(T##v, scale_##T, "vscalef" SUFFIX_##T)          \
    DEFINE_UNARY(T##v, exponent_##T, T##v, "vgetexp" SUFFIX_##T)  \
    DEFINE_UNARY(T##v, mantissa_##T, T##v, "vgetmant" SUFFIX_##T " $12,")
EACH_FLOAT(DEFINE_EXPONENTS)

#if LANE_BITS == 32
#define GCC_FMA_f32(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4)
#else
#define GCC_FMA_f32 __builtin_ia32_vfmaddps256
#define GCC_FMA_f64(a, b, c) __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4)
#endif

#include "simd_portable.h"
