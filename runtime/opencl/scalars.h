/* The scalar functions, on vectors, with NumPy's result for every operand. A kernel defines those
   of the types that it uses: USE_f32, USE_u8 and so on. */
#undef INT64_MIN
#define INT64_MIN LONG_MIN

/* An integer has lanes of its own width, in which it wraps by itself. */
#define AS_INTEGER(T, v) to_##T(v)
#define to_i8(v) CONVERT(char, v)
#define to_u8(v) CONVERT(uchar, v)
#define to_i16(v) CONVERT(short, v)
#define to_u16(v) CONVERT(ushort, v)
#define to_i32(v) CONVERT(int, v)
#define to_u32(v) CONVERT(uint, v)
#define to_i64(v) CONVERT(long, v)
#define to_u64(v) CONVERT(ulong, v)
#define to_f32(v) CONVERT(float, v)
#define to_f64(v) CONVERT(double, v)
#define f32_from_i32 to_f32
#define f32_from_u32 to_f32
#define f32_from_i64 to_f32
#define f32_from_u64 to_f32
#define f32_from_f64 to_f32
#define f64_from_i64 to_f64
#define f64_from_u64 to_f64
#define f64_from_f32 to_f64
#define BITS_AS_f16(v) unpack_f16(to_u16(v))
#define BITS_AS_f32(v) BITS_AS(float, v)
#define BITS_AS_f64(v) BITS_AS(double, v)
#define BITS_OF_f16(v) pack_f16(v)
#define BITS_OF_f32(v) BITS_AS(int, v)
#define BITS_OF_f64(v) BITS_AS(long, v)

/* T_from_F saturates, and gives 0 for NaN. The largest integer need not be a float.
   T_wrapped_from_F truncates to int, or to long if int cannot hold T, with the lowest value for NaN
   and for what does not fit, and then wraps. Only ulong keeps the values from 2^63 up to 2^64. */
#define OR_LOWEST(C, v, limit) (fabs(v) < (C)limit ? v : (VECTOR(C))((C)-limit))
#define DEFINE_CAST(T, mask, F, C, lowest, highest)                                              \
    INLINE T##v T##_from_##F(VECTOR(C) v) {                                                      \
        const VECTOR(C) above = v < (C)lowest ? (VECTOR(C))((C)lowest) : v;                      \
        const T##v whole = to_##T(v < (C)highest ? above : (VECTOR(C))(0));                      \
        return CONVERT(mask, v >= (C)highest) ? (T##v)((T)highest) : whole;                      \
    }                                                                                            \
    INLINE T##v T##_wrapped_from_##F(VECTOR(C) v) {                                              \
        if (highest <= INT_MAX)                                                                  \
            return to_##T(to_i32(OR_LOWEST(C, v, 0x1p31f)));                                     \
        if (highest == ULONG_MAX)                                                                \
            v = ((v >= (C)0x1p63f) & (v < (C)0x1p64f)) ? v - (C)0x1p64f : v;                     \
        return to_##T(to_i64(OR_LOWEST(C, v, 0x1p63f)));                                         \
    }
#ifdef cl_khr_fp64
#define DEFINE_WIDE_CAST DEFINE_CAST
#else
#define DEFINE_WIDE_CAST(T, mask, F, C, lowest, highest)
#endif

/* Dividing by 0 or -1 is never left to the device. A count outside the width shifts every bit out,
   and a negative exponent gives the truncated reciprocal. */
#define DEFINE_INTEGER(T, C, mask, lowest, highest)                                              \
    DEFINE_VECTOR(T, C, mask)                                                                    \
    DEFINE_CAST(T, mask, f32, float, lowest, highest)                                            \
    DEFINE_WIDE_CAST(T, mask, f64, double, lowest, highest)                                      \
    INLINE T##v wrap_##T(T##v v) { return v; }                                                   \
    INLINE T##v minimum_##T(T##v a, T##v b) { return min(a, b); }                                \
    INLINE T##v maximum_##T(T##v a, T##v b) { return max(a, b); }                                \
    INLINE T##v abs_##T(T##v v) { return max(v, -v); }                                           \
    INLINE T##v truncate_divide_##T(T##v a, T##v b) {                                            \
        const VECTOR(mask) special = (b == (T)0) | ((b == (T)-1) & (b < (T)0));                  \
        return special ? a * b : a / (special ? (T##v)((T)1) : b);                               \
    }                                                                                            \
    INLINE T##v fmod_##T(T##v a, T##v b) { return b == (T)0 ? b : a - truncate_divide_##T(a, b) * b; } \
    INLINE VECTOR(mask) rounds_up_##T(T##v rest, T##v b) { return (rest != (T)0) & ((rest ^ b) < (T)0); } \
    INLINE T##v floor_divide_##T(T##v a, T##v b) {                                               \
        const T##v quotient = truncate_divide_##T(a, b);                                         \
        return rounds_up_##T(fmod_##T(a, b), b) ? quotient - (T)1 : quotient;                    \
    }                                                                                            \
    INLINE T##v remainder_##T(T##v a, T##v b) {                                                  \
        const T##v rest = fmod_##T(a, b);                                                        \
        return rounds_up_##T(rest, b) ? rest + b : rest;                                         \
    }                                                                                            \
    INLINE VECTOR(mask) is_count_##T(T##v n) { return (n >= (T)0) & (n < (T)(8 * sizeof(T))); }  \
    INLINE T##v left_shift_##T(T##v a, T##v n) { return is_count_##T(n) ? a << n : (T##v)((T)0); } \
    INLINE T##v right_shift_##T(T##v a, T##v n) {                                                \
        return is_count_##T(n) ? a >> n : a >> (T)(8 * sizeof(T) - 1) >> (T)1;                   \
    }                                                                                            \
    static T##v power_##T(T##v base, T##v exponent) {                                            \
        const VECTOR(mask) is_zero = (exponent < (T)0) & (abs_##T(base) != (T)1);                \
        T##v result = (T##v)((T)1), left = exponent < (T)0 ? exponent & (T)1 : exponent;         \
        for (; any(left != (T)0); left >>= (T)1, base *= base)                                   \
            result = (left & (T)1) != (T)0 ? result * base : result;                             \
        return is_zero ? (T##v)((T)0) : result;                                                  \
    }

/* A launch reports here the number of the first check that failed, or else 0, and the numbers for its message. */
struct fault {
    int check;
    long value, length;
};

/* check_T reports the value of a lane in which `holds` is false, and returns `holds`. within_T counts
   a negative index from the end. One that is out of range is reported, and reads element 0. */
#define REPORT_LANE(s) (wrong.s && !atomic_cmpxchg(&fault->check, 0, check) ? fault->length = length, fault->value = values.s : 0)
#define DEFINE_CHECKS(T)                                                                         \
    static void report_##T(T##v wrong, T##v values, long length, int n, __global struct fault *fault, int check) { \
        wrong = first_lanes_##T(wrong, n, splat_##T(0));                                         \
        if (any(wrong)) EACH_LANE(REPORT_LANE);                                                  \
    }                                                                                            \
    static b8v check_##T(b8v holds, T##v values, int n, __global struct fault *fault, int check) { \
        report_##T(to_##T(~holds), values, 0, n, fault, check);                                  \
        return holds;                                                                            \
    }                                                                                            \
    static T##v within_##T(T##v indices, T##v length, int n, __global struct fault *fault, int check) { \
        const T##v from_front = indices < (T)0 ? indices + length : indices;                     \
        const T##v outside = (from_front < (T)0) | (from_front >= length);                       \
        report_##T(outside, indices, length.s0, n, fault, check);                                \
        return from_front & ~outside;                                                            \
    }

#define BUILT_IN(T, name, function) INLINE T##v name##_##T(T##v v) { return function(v); }
#define BUILT_IN_OF_TWO(T, name, function) INLINE T##v name##_##T(T##v a, T##v b) { return function(a, b); }

/* In some of PoCL's vector functions, one lane's operand can spoil the other lanes' results: a huge angle
   does, and so does a power of zero in float64. Those are computed a lane at a time. */
#define OF_ANGLES(T, name)                                                                       \
    static T##v name##_##T(T##v v) {                                                             \
        const T##v usual = name(fabs(v) < (T)0x1p22f ? v : splat_##T(0));                        \
        if (all(fabs(v) < (T)0x1p22f))                                                           \
            return usual;                                                                        \
        T lanes[LANES];                                                                          \
        VECTOR(vstore)(v, 0, lanes);                                                             \
        for (int lane = 0; lane < LANES; lane++)                                                 \
            lanes[lane] = name(lanes[lane]);                                                     \
        return fabs(v) < (T)0x1p22f ? usual : VECTOR(vload)(0, lanes);                           \
    }
#define POWER_OF_LANE(s) pow(a.s, b.s)
#define power_f32 pow
#define short_power_f32 power_f32
#define short_power_f64 power_f64
#define DEFINE_WIDE_POWER static f64v power_f64(f64v a, f64v b) { return (f64v)(EACH_LANE(POWER_OF_LANE)); }

/* fmod is long division, 16 bits at a time, in which every step is exact. PoCL's own
   never returns for some large quotients. */
#define DEFINE_FMOD(T, mask)                                                                     \
    static T##v fmod_##T(T##v a, T##v b) {                                                       \
        const VECTOR(mask) exists = (fabs(a) < (T)INFINITY) & (fabs(b) > (T)0);                  \
        const VECTOR(mask) is_reduced = exists & (fabs(a) >= fabs(b));                           \
        const T##v unit = is_reduced ? fabs(b) : splat_##T(1);                                   \
        T##v rest = is_reduced ? fabs(a) : splat_##T(0), digit = unit;                           \
        while (any(digit * (T)65536 <= rest))                                                    \
            digit = digit * (T)65536 <= rest ? digit * (T)65536 : digit;                         \
        for (;; digit = digit > unit ? digit * (T)0x1p-16f : digit) {                            \
            rest = fma(-rint(rest / digit), digit, rest);                                        \
            rest = rest < (T)0 ? rest + digit : rest;                                            \
            if (!any(digit > unit))                                                              \
                return is_reduced ? copysign(rest, a) : exists ? a : splat_##T(NAN);             \
        }                                                                                        \
    }

/* at_least and at_most are maximum and minimum for a limit that is known not to be a NaN. A remainder
   takes the divisor's sign, and a quotient agrees with it. An order key is an integer that sorts
   as its float does. */
#define DEFINE_FLOAT(T, C, I, mask, largest)                                                     \
    DEFINE_VECTOR(T, C, mask)                                                                    \
    BUILT_IN(T, abs, fabs) BUILT_IN(T, sqrt, sqrt) BUILT_IN(T, cbrt, cbrt) BUILT_IN(T, erf, erf) \
    BUILT_IN(T, floor, floor) BUILT_IN(T, ceil, ceil) BUILT_IN(T, rint, rint) BUILT_IN(T, trunc, trunc) \
    BUILT_IN(T, exp, exp) BUILT_IN(T, expm1, expm1) BUILT_IN(T, exp2, exp2)                      \
    BUILT_IN(T, log, log) BUILT_IN(T, log1p, log1p) BUILT_IN(T, log2, log2) BUILT_IN(T, log10, log10) \
    OF_ANGLES(T, sin) OF_ANGLES(T, cos) OF_ANGLES(T, tan)                                        \
    BUILT_IN(T, arcsin, asin) BUILT_IN(T, arccos, acos) BUILT_IN(T, arctan, atan)                \
    BUILT_IN(T, sinh, sinh) BUILT_IN(T, cosh, cosh) BUILT_IN(T, tanh, tanh)                      \
    BUILT_IN(T, arcsinh, asinh) BUILT_IN(T, arccosh, acosh) BUILT_IN(T, arctanh, atanh)          \
    BUILT_IN_OF_TWO(T, copysign, copysign) DEFINE_FMOD(T, mask)                                  \
    BUILT_IN_OF_TWO(T, hypot, hypot) BUILT_IN_OF_TWO(T, arctan2, atan2)                          \
    INLINE T##v fma_##T(T##v a, T##v b, T##v c) { return fma(a, b, c); }                         \
    INLINE T##v at_least_##T(T##v v, T##v limit) { return limit > v ? limit : v; }               \
    INLINE T##v at_most_##T(T##v v, T##v limit) { return limit < v ? limit : v; }                \
    INLINE T##v maximum_##T(T##v a, T##v b) { return b != b ? b : at_least_##T(a, b); }          \
    INLINE T##v minimum_##T(T##v a, T##v b) { return b != b ? b : at_most_##T(a, b); }           \
    INLINE T##v sign_##T(T##v v) {                                                               \
        return v > (T)0 ? splat_##T(1) : v < (T)0 ? splat_##T(-1) : fabs(v);                     \
    }                                                                                            \
    INLINE T##v sigmoid_##T(T##v v) {                                                            \
        const T##v e = exp(at_most_##T(v, splat_##T(40)));                                       \
        return e / (e + (T)1);                                                                   \
    }                                                                                            \
    INLINE VECTOR(mask) rounds_up_##T(T##v rest, T##v b) {                                       \
        return (rest != (T)0) & ((rest < (T)0) ^ (b < (T)0));                                    \
    }                                                                                            \
    INLINE T##v remainder_##T(T##v a, T##v b) {                                                  \
        const T##v rest = fmod_##T(a, b);                                                        \
        return copysign(rounds_up_##T(rest, b) ? rest + b : rest, b);                            \
    }                                                                                            \
    INLINE T##v floor_divide_##T(T##v a, T##v b) {                                               \
        const T##v rest = fmod_##T(a, b), ratio = a / b, near = (a - rest) / b;                  \
        const T##v close = rounds_up_##T(rest, b) ? near - (T)1 : near, whole = floor(close);    \
        return b == (T)0 ? ratio : copysign(close - whole > (T)0.5f ? whole + (T)1 : whole, ratio); \
    }                                                                                            \
    INLINE VECTOR(mask) flipped_##T(VECTOR(mask) bits) { return bits < 0 ? bits ^ largest : bits; } \
    INLINE VECTOR(mask) order_key_##T(T##v v) { return flipped_##T(BITS_AS(mask, v)); }          \
    INLINE T##v from_order_key_##I(VECTOR(mask) key) { return BITS_AS(C, flipped_##T(key)); }

/* float64 goes to float16 by way of float32. Rounding twice gives the right result if the first rounding is
   to odd, since that keeps a near tie from becoming an exact one. */
#define LOST_BITS ((1L << 29) - 1)
#define f16_from_f64(v) round_f16(to_f32(rounded_to_odd(BITS_OF_f64(v))))
#define rounded_to_odd(bits) BITS_AS_f64(((bits) | (((bits) & LOST_BITS) + LOST_BITS)) & ~LOST_BITS)

/* For argmin and argmax: returns the index of whichever of x and y is their extreme, or is a NaN. If both are,
   it returns the lesser index. */
#define HOLDS(x, best) to_bool((x == best) | (x != x))
#define FIRST_PLACE(T, extreme, x, y, x_place, y_place)                                          \
    minimum_##T(select_##T(HOLDS(x, extreme(x, y)), x_place, y_place), select_##T(HOLDS(y, extreme(x, y)), y_place, x_place))
#define maximum_f16 maximum_f32
#define minimum_f16 minimum_f32
#define maximum_b8(a, b) (a | b)
#define minimum_b8(a, b) (a & b)

#define USE_i8 DEFINE_INTEGER(i8, char, char, SCHAR_MIN, SCHAR_MAX)
#define USE_u8 DEFINE_INTEGER(u8, uchar, char, 0, UCHAR_MAX)
#define USE_i16 DEFINE_INTEGER(i16, short, short, SHRT_MIN, SHRT_MAX)
#define USE_u16 DEFINE_INTEGER(u16, ushort, short, 0, USHRT_MAX)
#define USE_i32 DEFINE_INTEGER(i32, int, int, INT_MIN, INT_MAX) DEFINE_CHECKS(i32)
#define USE_u32 DEFINE_INTEGER(u32, uint, int, 0, UINT_MAX)
#define USE_i64 DEFINE_INTEGER(i64, long, long, LONG_MIN, LONG_MAX) DEFINE_CHECKS(i64)
#define USE_u64 DEFINE_INTEGER(u64, ulong, long, 0, ULONG_MAX)
#define USE_f32 DEFINE_FLOAT(f32, float, i32, int, INT_MAX)
#define USE_f64 DEFINE_FLOAT(f64, double, i64, long, LONG_MAX) DEFINE_WIDE_POWER
/* Each of these must come after the two types that it is made of: i8 and u8, or f32 and u16. */
#define USE_b8 DEFINE_BOOL
#define USE_f16 DEFINE_HALF
