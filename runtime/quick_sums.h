/* Sums that are taken quickly, and redone where that may be wrong. Include it after kernel.h.

   A function that has such sums runs first with `redoes` at QUICKLY, and only notes its `doubts`.
   For the few vectors that had any, it runs again IN_FLOAT64, and takes the sums as SciPy does. */
#ifndef SKETCH_QUICK_SUMS_H
#define SKETCH_QUICK_SUMS_H

enum { QUICKLY, IN_FLOAT64 };
enum sum_order { FORWARD, LAST_FIRST, SYMMETRIC, ANTISYMMETRIC };

/* A part has as many elements as one register holds of float64. A vector is one or two parts. */
enum { WIDE_LANES = VECTOR_BYTES / 8, WIDE_PARTS = LANES / WIDE_LANES };
typedef f64 f64_part VECTOR(WIDE_LANES * 8);
typedef f32 f32_part VECTOR(WIDE_LANES * 4);
typedef i32 i32_part VECTOR(WIDE_LANES * 4);

/* On x86 the instruction is named, since gcc 12 would convert in two halves. */
#ifdef REGISTER_OR_MEMORY
DEFINE_UNARY(f64_part, widened_f32, f32_part, "vcvtps2pd")
#else
INLINE f64_part widened_f32(f32_part v) { return __builtin_convertvector(v, f64_part); }
#endif
INLINE f64_part widened_f64(f64_part v) { return v; }

/* Sums in float64, with a rounding for each product and each addition. The weights are multiplied
   by `scale`. If the taps `are_whole` numbers, a mirrored pair adds exactly before it is widened. */
#define DEFINE_ORDERED_SUM(T)                                                                           \
    INLINE void ordered_sum_##T(f64_part *total, enum sum_order order, const f64 *weights,              \
                                f64 scale, const T##v *vectors, int count, int are_whole) {             \
        typedef T##_part __attribute__((may_alias)) parts[WIDE_PARTS];                                  \
        const parts *taps = (const parts *)vectors;                                                     \
        const int sign = (order == SYMMETRIC) - (order == ANTISYMMETRIC);                               \
        const int has_lead = sign ? count % 2 : order == LAST_FIRST;                                    \
        const int terms = sign ? count / 2 : count - has_lead;                                          \
        UNROLLED for (int k = 0; k < WIDE_PARTS; k++)                                                   \
            total[k] = has_lead ? weights[terms] * scale * widened_##T(taps[terms][k]) : (f64_part){0}; \
        for (int i = 0; i < terms; i++)                                                                 \
            UNROLLED for (int k = 0; k < WIDE_PARTS; k++) {                                             \
                const T##_part tap = taps[i][k], mirrored = taps[count - 1 - i][k] * (T)sign;           \
                const f64_part value = !sign       ? widened_##T(tap)                                   \
                                       : are_whole ? widened_##T(tap + mirrored)                        \
                                                   : widened_##T(tap) + widened_##T(mirrored);          \
                total[k] += weights[i] * scale * value;                                                 \
            }                                                                                           \
    }
EACH_FLOAT(DEFINE_ORDERED_SUM)

/* These return `sum` with the lanes that are not finite redone. The others keep their bits, so no
   result depends on those beside it. */
OUT_OF_LINE f32v finite_sum_f32(f32v sum, enum sum_order order, const f64 *weights, const f32v *taps, int count)
{
    f64_part total[WIDE_PARTS];
    union { f32_part parts[WIDE_PARTS]; f32v whole; } redone;
    ordered_sum_f32(total, order, weights, 1, taps, count, 0);
    UNROLLED for (int part = 0; part < WIDE_PARTS; part++)
        redone.parts[part] = __builtin_convertvector(total[part], f32_part);
    return blend_f32(sum - sum == 0, sum, redone.whole);
}

#if LANE_BITS == 64
/* With no wider type, the sum is scaled down. If only rounding takes it out of range, it is clamped. */
OUT_OF_LINE f64v finite_sum_f64(f64v sum, enum sum_order order, const f64 *weights, const f64v *taps, int count)
{
    const f64v largest = splat_f64(__DBL_MAX__);
    f64v total;
    ordered_sum_f64(&total, order, weights, 0x1p-8, taps, count, 0);
    const f64v whole = total * 0x1p8, kept = at_least_f64(at_most_f64(whole, largest), -largest);
    const f64v redone = blend_f64(abs_f64(total) * (1 - 0x1p-40) <= largest * 0x1p-8, kept, whole);
    return blend_f64(sum - sum == 0, sum, redone);
}
#endif

/* Returns the float64 sum, truncated. */
OUT_OF_LINE i32v whole_part_of_sum(enum sum_order order, const f64 *weights, const f32v *taps, int count)
{
    f64_part total[WIDE_PARTS];
    union { i32_part parts[WIDE_PARTS]; f32_bits whole; } redone;
    ordered_sum_f32(total, order, weights, 1, taps, count, 1);
    UNROLLED for (int part = 0; part < WIDE_PARTS; part++)
        redone.parts[part] = __builtin_convertvector(total[part], i32_part);
    return CONVERT_BITS(redone.whole, i32v);
}

#ifdef MASK_REGISTERS
#define WHERE_EQUAL(T, a, b, yes, no) MERGE_##T(no, yes, COMPARE_##T(a, b, 0))
#else
#define WHERE_EQUAL(T, a, b, yes, no) blend_##T(a == b, yes, no)
#endif
#define DEFINE_WHERE_EQUAL(T) \
    INLINE T##v where_equal_##T(T##v a, T##v b, T##v yes, T##v no) { return WHERE_EQUAL(T, a, b, yes, no); }
EACH_FLOAT(DEFINE_WHERE_EQUAL)

/* `doubts` holds the total of all the quick sums of each type, which is finite only if each of them
   is, and the bits in which their whole parts could differ. A total starts at -0.0, since the
   compiler can leave out an addition to that. */
#define DECLARE_TOTAL(T) T##v T##_total;
#define START_TOTAL(T) splat_##T(-0.0),
#define OR_NOT_FINITE(T) | to_bool(doubts.T##_total - doubts.T##_total != 0)
struct doubts { EACH_FLOAT(DECLARE_TOTAL) i32v whole_parts; };
#define NO_DOUBTS {EACH_FLOAT(START_TOTAL) {0}}

INLINE int any_doubt(struct doubts doubts)
{
    return any_lane((doubts.whole_parts != 0) EACH_FLOAT(OR_NOT_FINITE));
}

#define TAPS_OF(T, ...) (const T##v[]){__VA_ARGS__}, sizeof((const T##v[]){__VA_ARGS__}) / sizeof(T##v)

/* Gives `sum`, the quick sum of the taps that follow it. It is in doubt if it is not finite. */
#define QUICK_SUM(T, order, weights, sum, ...)                                       \
    ({                                                                               \
        doubts.T##_total += sum;                                                     \
        redoes ? finite_sum_##T(sum, order, weights, TAPS_OF(T, __VA_ARGS__)) : sum; \
    })

/* Gives the whole part of `sum`. It is in doubt if an error of `margin` could change that. */
#define QUICK_WHOLE_PART(order, weights, sum, margin, ...)                            \
    ({                                                                                \
        const i32v most = i32_wrapped_from_f32(sum + margin);                         \
        doubts.whole_parts |= most ^ i32_wrapped_from_f32(sum - margin);              \
        redoes ? whole_part_of_sum(order, weights, TAPS_OF(f32, __VA_ARGS__)) : most; \
    })

#endif
