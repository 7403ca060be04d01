// A condition has a truth value for each lane, in the form that the target selects by most quickly.
// Conditions combine with &, | and ~, and each comparison is false for a NaN. Part of math_functions.h.

#ifdef MASK_REGISTERS
typedef lane_mask condition;
INLINE condition T(is_equal)(realv a, realv b) { return T(COMPARE)(a, b, 0); }
INLINE condition T(is_less)(realv a, realv b) { return T(COMPARE)(a, b, 1); }
INLINE condition T(is_at_most)(realv a, realv b) { return T(COMPARE)(a, b, 2); }
INLINE condition T(is_odd)(real_bits n) { return T(TEST)((signed_bits)n, (signed_bits){0} + 1); }
INLINE condition T(has_sign)(realv x) { return T(TEST)((signed_bits)x, (signed_bits)K(-0.0)); }
INLINE realv T(pick)(condition c, realv yes, realv no) { return T(MERGE)(no, yes, c); }
INLINE int T(any)(condition c) { return c != 0; }
#else
// This has 32-bit elements even for float64, since gcc would take SSE2's 64-bit ones one at a time.
typedef i32 condition VECTOR(sizeof(realv));
INLINE condition T(is_equal)(realv a, realv b) { return (condition)(a == b); }
INLINE condition T(is_less)(realv a, realv b) { return (condition)(a < b); }
INLINE condition T(is_at_most)(realv a, realv b) { return (condition)(a <= b); }
INLINE condition T(is_odd)(real_bits n) { return (condition)-(n & 1); }
INLINE condition T(has_sign)(realv x) { return T(is_less)(T(copysign)(K(1), x), K(0)); }
INLINE int T(any)(condition c) { return any_lane(to_bool((signed_bits)c)); }

INLINE realv T(pick)(condition c, realv yes, realv no) {
    HIDE_ORIGINS(yes, no);
    return (realv)BLEND(c, (condition)yes, (condition)no);
}
#endif
