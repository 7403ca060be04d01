// Loads at computed indices, and the check that keeps those inside their array.
#pragma once

#include "fault.h"

OUT_OF_LINE __attribute__((cold)) void report_index(sk_fault *fault, const char *op, intv indices,
                                                    b8v outside, int64_t length) {
    int lane = 0;
    while (!outside[lane]) lane++;
    const char *none = NULL;
    if (__atomic_compare_exchange_n(&fault->op, &none, op, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        fault->index = indices[lane], fault->length = length;
}

// A negative index counts from the end. One that is out of range is reported, and reads element 0.
INLINE intv within(intv indices, intv length, int n, sk_fault *fault, const char *op) {
    const intv from_front = indices + (length & (indices >> (LANE_BITS - 1)));
    const b8v outside = (uintv)from_front >= (uintv)length;
    if (__builtin_expect(!any_lane(outside), 1)) return from_front;
    const b8v real = first_lanes_b8(outside, n, splat_b8(0));
    if (any_lane(real)) report_index(fault, op, indices, real, length[0]);
    return from_front & ~outside;
}
#define within_i32 within
#define within_i64 within

// gather_T(p, offsets, n) has p[offsets[i]] in each of its first n lanes, and reads nothing else.
#if defined __AVX2__ && VECTOR_BYTES > 16
#define OFFSET_SUFFIX PASTE(SUFFIX_, LANE_BITS)
#define GATHER_INSTRUCTION(bits) "vpgather" OFFSET_SUFFIX SUFFIX_##bits
#if VECTOR_BYTES == 64
#define GATHER_INTO(v, bits)                                                            \
    u16 wanted = first_bits(n);                                                         \
    __asm__(GATHER_INSTRUCTION(bits) " (%2,%3," #bits "/8), %0%{%1%}"                   \
            : "+&v"(v), "+Yk"(wanted) : "r"(p), "v"(offsets), "m"(ALL_FROM(p)))
#else
#define GATHER_INTO(v, bits)                                                            \
    packed##bits wanted = (packed##bits)((packed##bits){EACH_LANE(ITSELF)} < (u##bits)n); \
    __asm__(GATHER_INSTRUCTION(bits) " %1, (%2,%3," #bits "/8), %0"                     \
            : "+&x"(v), "+&x"(wanted) : "r"(p), "x"(offsets), "m"(ALL_FROM(p)))
#endif
// Tells the compiler that the instruction reads the table, however long that is.
#define ALL_FROM(p) (*(const struct { char bytes[1 << 30]; } *)(p))
#else
#define GATHER_INTO(v, bits) \
    UNROLLED for (int i = 0; i < LANES; i++) if (i < n) v[i] = ((const u##bits *)p)[offsets[i]]
#endif

#define DEFINE_GATHER(T, bits)                                         \
    INLINE T##v gather_##T(const T *p, intv offsets, int n) {          \
        packed##bits lanes = {0};                                      \
        GATHER_INTO(lanes, bits);                                      \
        return load_##T((const T *)&lanes, LANES);                     \
    }
DEFINE_GATHER(i32, 32)
DEFINE_GATHER(u32, 32)
DEFINE_GATHER(f32, 32)
#if LANE_BITS == 64
DEFINE_GATHER(i64, 64)
DEFINE_GATHER(u64, 64)
DEFINE_GATHER(f64, 64)
#endif
