// Positions in an image, and loads around them. Include it after kernel.h.
//
// A position is always a double, so a kernel of 32-bit lanes holds a vector of them in two halves.
#pragma once

#include "picking.h"

typedef f64 positionv VECTOR(VECTOR_BYTES);
typedef intv indexv;
enum { HALVES = 64 / LANE_BITS, HALF_LANES = LANES / HALVES };
typedef struct {
    positionv half[HALVES];
} positions;
#define EACH_HALF(h) UNROLLED for (int h = 0; h < HALVES; h++)
#define POSITION(value) ((f64)(value) - (positionv){0})
#define INDICES(value) ((indexv){0} + (int_lane)(value))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

// The operand holds `held` elements from `start` on, of an axis that has `length`.
struct extent {
    int64_t held, start, length;
};

// `condition ? yes : no` in each lane, for a comparison of vectors of the same width.
#define CHOOSE(condition, yes, no) ({                                        \
    const __auto_type choice_ = (condition);                                 \
    __auto_type yes_ = (__typeof__(choice_ & choice_))(yes);                 \
    __auto_type no_ = (__typeof__(choice_ & choice_))(no);                   \
    HIDE_ORIGINS(yes_, no_);                                                 \
    (__typeof__((yes) + (yes)))BLEND(choice_, yes_, no_);                    \
})

#if defined(ROUND)
DEFINE_UNARY(positionv, round_down, positionv, ROUND "pd $9,")
#elif defined(NATIVE_ROUNDING)
DEFINE_UNARY(positionv, round_down, positionv, "frintm %0.2d, %1.2d")
#else
INLINE positionv round_down(positionv p) {
    // Doubles of this size have no fraction, so adding it rounds a smaller one.
    const positionv large = CHOOSE(p < 0, POSITION(-0x1p52), POSITION(0x1p52)), nearest = p + large - large;
    return CHOOSE(p * p < 0x1p104, CHOOSE(nearest > p, nearest - 1, nearest), p);
}
#endif
INLINE positionv round_toward_zero(positionv p) { return CHOOSE(p < 0, -round_down(-p), round_down(p)); }

#if LANE_BITS == 64
INLINE positions positions_of_f64(f64v v) { return (positions){{v}}; }
INLINE positions positions_of_f32(f32v v) { return (positions){{f64_from_f32(v)}}; }
INLINE positions positions_of_indices(indexv v) { return (positions){{f64_from_i64(v)}}; }
INLINE indexv as_indices(positions whole) { return __builtin_convertvector(whole.half[0], indexv); }
INLINE f32v as_f32(positions p) { return f32_from_f64(p.half[0]); }
#else
// Converts between the two halves and one vector of the 32-bit type T.
#define DEFINE_HALVES(T, widen, narrow)                                                            \
    typedef T T##_halfv VECTOR(VECTOR_BYTES / 2);                                                  \
    typedef union { T##v whole; T##_halfv half[2]; } T##_halves;                                   \
    INLINE positions widen(T##v v) {                                                               \
        const T##_halves both = {v};                                                               \
        return (positions){{__builtin_convertvector(both.half[0], positionv),                      \
                            __builtin_convertvector(both.half[1], positionv)}};                    \
    }                                                                                              \
    INLINE T##v narrow(positions p) {                                                              \
        const T##_halfv low = __builtin_convertvector(p.half[0], T##_halfv);                       \
        const T##_halfv high = __builtin_convertvector(p.half[1], T##_halfv);                      \
        return (T##v){EACH_LANE(LANE_OF_HALVES)};                                                  \
    }
#define LANE_OF_HALVES(i) ((i) < HALF_LANES ? low : high)[(i) % HALF_LANES]
DEFINE_HALVES(f32, positions_of_f32, as_f32)
DEFINE_HALVES(i32, positions_of_indices, as_indices)
#endif

INLINE positions moved(positions p, f64 by) {
    EACH_HALF(h) p.half[h] += by;
    return p;
}

INLINE positions counting_from(int64_t first) { return moved(positions_of_indices(lane_numbers()), first); }
INLINE f64 position_in_lane(const positions *p, int lane) { return p->half[lane / HALF_LANES][lane % HALF_LANES]; }
INLINE b8v is_nowhere(positions p) { return to_bool(IS_NAN(as_f32(p))); }

// The whole part of each position. One that is huge gives +-FAR_INDEX, and a NaN gives -FAR_INDEX.
#define FAR_INDEX ((int_lane)1 << (LANE_BITS - 2))
INLINE indexv whole_part(positions p) {
    EACH_HALF(h) {
        const positionv above = CHOOSE(p.half[h] > -FAR_INDEX, round_down(p.half[h]), POSITION(-FAR_INDEX));
        p.half[h] = CHOOSE(above < FAR_INDEX, above, POSITION(FAR_INDEX));
    }
    return as_indices(p);
}

// The rest of each position. In float32 it is cut to 24 bits, so that 1 less it is exact.
INLINE positions fraction_of(positions p) {
    EACH_HALF(h) p.half[h] -= round_down(p.half[h]);
    return p;
}

INLINE f32v fraction_f32(positions p) {
    EACH_HALF(h) {
        const positionv whole = round_down(p.half[h]), cut = round_down(p.half[h] * 0x1p24) * 0x1p-24;
        p.half[h] = CHOOSE(p.half[h] == whole, p.half[h], cut) - whole;
    }
    return as_f32(p);
}

// Whether no position has more than so many bits after its point.
INLINE int is_coarse(positions p, int bits) {
    b8v is_finer = {0};
    EACH_HALF(h) is_finer |= (b8v)(p.half[h] * (1 << bits) != round_down(p.half[h] * (1 << bits)));
    return !any_lane(is_finer);
}

// split_T(p, &fraction) gives the whole part and the fraction at once. It is right for positions within
// +-NEAR_INDEX. Any other gives an index that is not within that, and that overstates no length of an axis.
#define DEFINE_SPLIT(T)                                    \
    INLINE indexv split_##T(positions p, T##v *fraction) { \
        *fraction = fraction_##T(p);                       \
        return whole_part(p);                              \
    }
#if LANE_BITS == 64
#define NEAR_INDEX FAR_INDEX
INLINE f64v fraction_f64(positions p) { return fraction_of(p).half[0]; }
DEFINE_SPLIT(f32)
DEFINE_SPLIT(f64)
#elif VECTOR_BYTES == 64
#define NEAR_INDEX (1 << 19)
INLINE indexv split_f32(positions p, f32v *fraction) {
    // Beside this number, a double's low word is its fraction, and its high word has its whole part.
    const positionv large = POSITION(3 * NEAR_INDEX);
    intv words[2];
    EACH_HALF(h) __asm__("vaddpd %{rd-sae%}, %2, %1, %0" : "=v"(words[h]) : "v"(p.half[h]), "v"(large));
    *fraction = f32_from_i32((intv)((uintv)SHUFFLE(words[0], words[1], EACH_LANE(EVEN_WORD)) >> 8)) * 0x1p-24f;
    return SHUFFLE(words[0], words[1], EACH_LANE(ODD_WORD)) - ((intv)large)[1];
}
#else
#define NEAR_INDEX FAR_INDEX
DEFINE_SPLIT(f32)
#endif

#if LANE_BITS == 32
// The same for positions that are given in float32. With `is_centred`, it first adds a half to them.
INLINE indexv split_floats(f32v p, int is_centred, f32v *fraction) {
    const f32v whole = floor_f32(p), rest = floor_f32(p * 0x1p24f) * 0x1p-24f - whole;
    const b8v is_past_half = is_centred ? rest >= 0.5f : (b8v){0};
    *fraction = is_centred ? rest + blend_f32(is_past_half, splat_f32(-0.5f), splat_f32(0.5f)) : rest;
    return truncate_32(whole) - is_past_half;
}
#endif

INLINE b8v is_beyond(indexv v, struct span span) { return (uintv)(v - INDICES(span.first)) >= (uint_lane)span.count; }
INLINE indexv clamped(indexv v, int64_t low, int64_t high) {
    return minimum_signed(maximum_signed(v, INDICES(low)), INDICES(high));
}

// ---- The positions start + x * step of a row of an affine map.

// Rounding moves such a position by far less than SLACK, if the two numbers are moderate.
#define SLACK 0x1p-10
INLINE int is_moderate(f64 start, f64 step) { return __builtin_fabs(start) < 0x1p28 && __builtin_fabs(step) < 0x1p28; }

// Returns the part of `all` whose positions lie from `low` to `high`, but for rounding.
INLINE struct span span_between(struct span all, f64 start, f64 step, f64 low, f64 high) {
    // A step of zero gives infinite bounds, or a NaN, which bounds nothing.
    const f64 inverse = 1 / step, at_low = (low - start) * inverse, at_high = (high - start) * inverse;
    const f64 least = inverse < 0 ? at_high : at_low, most = inverse < 0 ? at_low : at_high;
    int64_t first = all.first, end = end_of(all);
    if (least > first) first = least < end ? (int64_t)least + 1 : end;
    if (most < end - 1) end = most < first ? first : (int64_t)most + 1;
    return between(first, low < high ? end : first);
}

// ---- Rounding a sum whose last bits may differ from those of the sum in float64, in SciPy's order.

// Bit i stands for lane i. LANES_BELOW gives the lanes in which a < b.
typedef u32 lane_set;
#ifdef MASK_REGISTERS
// A builtin's mask may be a signed char, and gcc may spill just the narrow part of one that it has widened.
#define LANES_BELOW(T, a, b) ({ lane_mask below_ = COMPARE_##T(a, b, 17); __asm__("" : "+k"(below_)); below_; })
#else
#define LANES_BELOW(T, a, b) lanes_of(to_bool((a) < (b)))
#endif

INLINE lane_set lanes_of(b8v mask) {
    lane_set lanes = 0;
    if (UNLIKELY(any_lane(mask)))
        for (int lane = 0; lane < LANES; lane++) lanes |= (mask[lane] & 1) << lane;
    return lanes;
}

// rounded_T rounds to nearest and truncated_T toward zero. Both mark the lanes in which an error of
// `margin` could have changed that. With a margin of 0 the sums are exact, and have few bits after the point.
#define DEFINE_ROUNDING_WITH_DOUBTS(T)                                                         \
    INLINE T##v rounded_##T(T##v sum, T margin, lane_set *doubts) {                            \
        /* One more unit in the last place takes an exact half away from zero. */              \
        const T##v whole = rint_##T(sum * (1 + EPSILON_##T));                                  \
        *doubts = LANES_BELOW(T, splat_##T((T)0.5 - margin), abs_##T(sum - whole));            \
        return whole;                                                                          \
    }                                                                                          \
    INLINE T##v truncated_##T(T##v sum, T margin, lane_set *doubts) {                          \
        *doubts = LANES_BELOW(T, abs_##T(sum - rint_##T(sum)), splat_##T(margin)) &            \
                  LANES_BELOW(T, splat_##T(0), abs_##T(sum));                                  \
        return trunc_##T(sum);                                                                 \
    }
#define EPSILON_f32 0x1p-23f
#define EPSILON_f64 0x1p-52
EACH_FLOAT(DEFINE_ROUNDING_WITH_DOUBTS)

INLINE f64 whole_number(f64 sum, f64 half) {
    return round_toward_zero(POSITION(sum + (sum > 0 ? half : -half)))[0];
}

// ---- Across the lanes of a vector.

INLINE int64_t least_lane(indexv v) {
    UNROLLED for (int step = 0; step < __builtin_ctz(LANES); step++)
        v = minimum_signed(v, permute_lanes(v, lane_numbers() ^ (1 << step)));
    return v[0];
}
