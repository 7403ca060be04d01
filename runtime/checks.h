// The checks that can fail a call. Each looks at its first n lanes. Include it after kernel.h.
#pragma once

#include "fault.h"

// Notes the value of the first `wrong` lane in `fault`, unless a check has failed already.
OUT_OF_LINE __attribute__((cold)) void report(sk_fault *fault, const u8 *failure, intv values,
                                              b8v wrong, int64_t length) {
    int lane = 0;
    while (!wrong[lane]) lane++;
    const char *none = NULL;
    if (__atomic_compare_exchange_n(&fault->failure, &none, (const char *)failure, 0,
                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        fault->value = values[lane], fault->length = length;
}

// Reports the value of a lane in which `holds` is false, and returns `holds`.
INLINE b8v check(b8v holds, intv values, int n, sk_fault *fault, const u8 *failure) {
    const b8v wrong = first_lanes_b8(~holds, n, splat_b8(0));
    if (__builtin_expect(any_lane(wrong), 0)) report(fault, failure, values, wrong, 0);
    return holds;
}
#define check_i32 check
#define check_i64 check

// A negative index counts from the end. One that is out of range is reported, and reads element 0.
INLINE intv within(intv indices, intv length, int n, sk_fault *fault, const u8 *failure) {
    const intv from_front = indices + (length & (indices >> (LANE_BITS - 1)));
    const b8v outside = (uintv)from_front >= (uintv)length;
    if (__builtin_expect(!any_lane(outside), 1)) return from_front;
    const b8v real = first_lanes_b8(outside, n, splat_b8(0));
    if (any_lane(real)) report(fault, failure, indices, real, length[0]);
    return from_front & ~outside;
}
#define within_i32 within
#define within_i64 within
