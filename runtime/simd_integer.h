// The basic operations on vectors of integers and of bools.
#pragma once

#ifndef NATIVE_INTEGER_EXTREMES
INLINE intv maximum_signed(intv a, intv b) { return BLEND(a > b, a, b); }
INLINE intv minimum_signed(intv a, intv b) { return BLEND(a < b, a, b); }
INLINE uintv maximum_unsigned(uintv a, uintv b) { return BLEND((uintv)(a > b), a, b); }
INLINE uintv minimum_unsigned(uintv a, uintv b) { return BLEND((uintv)(a < b), a, b); }
#endif

#define DEFINE_FIRST_LANES(T)                                     \
    INLINE T##v first_lanes_##T(T##v v, int n, T##v rest) {       \
        if (IS_CONSTANT(n) && n == LANES) return v;               \
        return select_##T(lane_numbers() < (int_lane)n, v, rest); \
    }

#define DEFINE_INTEGER(T, sign, lanes)                                                           \
    INLINE T##v splat_##T(T value) { return (T##v)((intv){0} + (int_lane)value); }               \
    INLINE T##v select_##T(b8v m, T##v yes, T##v no) {                                           \
        HIDE_ORIGINS(yes, no);                                                                   \
        return BLEND((T##v)m, yes, no);                                                          \
    }                                                                                            \
    INLINE T##v maximum_##T(T##v a, T##v b) { return (T##v)maximum_##sign((lanes)a, (lanes)b); } \
    INLINE T##v minimum_##T(T##v a, T##v b) { return (T##v)minimum_##sign((lanes)a, (lanes)b); } \
    DEFINE_FIRST_LANES(T)

// wrap_T brings a result that has outgrown T back into its range.
#define DEFINE_INTEGERS(bits)                                                               \
    DEFINE_INTEGER(i##bits, signed, intv)                                                   \
    DEFINE_INTEGER(u##bits, unsigned, uintv)                                                \
    INLINE i##bits##v wrap_i##bits(i##bits##v v) {                                          \
        return (intv)((uintv)v << (LANE_BITS - bits)) >> (LANE_BITS - bits);                \
    }                                                                                       \
    INLINE u##bits##v wrap_u##bits(u##bits##v v) { return v & splat_u##bits((u##bits)-1); } \
    INLINE i##bits##v abs_i##bits(i##bits##v v) { return wrap_i##bits(maximum_signed(v, -v)); }
EACH_WIDTH(DEFINE_INTEGERS)

INLINE b8v splat_b8(int value) { return (b8v){0} - (int_lane)(value != 0); }
INLINE b8v select_b8(b8v m, b8v yes, b8v no) { return select_i8(m, yes, no); }
INLINE b8v maximum_b8(b8v a, b8v b) { return a | b; }
INLINE b8v minimum_b8(b8v a, b8v b) { return a & b; }
DEFINE_FIRST_LANES(b8)

#if LANE_BITS >= 16
// A key is an int16 that is ordered as its float16 value is, so that max and min can run on 16-bit
// lanes. Flipping the magnitude of negative values gives that, with 1023 NaNs at either end. A NaN must
// win, so those at the losing end wrap round to the other.
INLINE i16v float16_from_key(i16v key) { return key ^ ((key >> 15) & 0x7fff); }

INLINE i16v float16_max_key(i16v bits) {
    i16v key = float16_from_key(bits);
    return maximum_i16(key, wrap_i16(key - 1023));
}

INLINE i16v float16_min_key(i16v bits) {
    i16v key = float16_from_key(bits);
    return minimum_i16(key, wrap_i16(key + 1023));
}
#endif
