// The weights of a resize, and the steps that apply them. Include it after kernel.h.
//
// A kernel first defines REAL as the type of its sums, and EXACT as an integer type that holds its
// distances. Those count in steps of 1 / unit, so whether a weight is zero is decided in integers.
#pragma once

#include "picking.h"

#include "gather.h"

#define OF_REAL(name) PASTE(name##_, REAL)
typedef REAL real;
typedef PASTE(REAL, v) realv;
typedef PASTE(REAL, _bits) real_bits;
// It may be wider than a register, so it is never compared or passed by value.
typedef EXACT exactv VECTOR(LANES * sizeof(EXACT));

#define SIGN_OF(v) ((v) >> (8 * sizeof(EXACT) - 1))
#define AT_LEAST(v, limit) ((v) - (((v) - (EXACT)(limit)) & SIGN_OF((v) - (EXACT)(limit))))
#define AT_MOST(v, limit) ((v) + (((EXACT)(limit) - (v)) & SIGN_OF((EXACT)(limit) - (v))))
#define TO_REAL(v) __builtin_convertvector(v, realv)

INLINE realv splat(real value) { return OF_REAL(splat)(value); }
INLINE realv read_vector(const real *p) { return OF_REAL(load)(p, LANES); }
INLINE void write_vector(real *p, realv v) { OF_REAL(store)(p, v, LANES); }

// Where an output lies: the input that is its first tap, and how far past the input before that one its
// filter starts.
struct place {
    int64_t tap, past;
};

// One resized axis, as in sketch/ir/sampling.py. Its distances count in steps of 1 / unit.
struct sampling {
    int64_t inputs, outputs, taps;
    int64_t unit;          // the distance between two inputs
    int64_t width, radius; // the filter's scale, and how far it reaches to either side
    struct place first;    // the place of output 0
    struct place step;     // from one output to the next
    enum { LINEAR, CUBIC, AREA } filter;
    real coefficient;
    int repeats_ends;
};

INLINE struct place place_of(struct sampling s, int64_t output) {
    const int64_t tap = s.first.tap + output * s.step.tap;
    if (s.unit < INT64_MAX / (s.outputs + LANES)) {
        const uint64_t past = s.first.past + output * s.step.past;
        return (struct place){tap + past / s.unit, past % s.unit};
    }
    const __int128 past = s.first.past + (__int128)output * s.step.past;
    return (struct place){tap + past / s.unit, past % s.unit};
}

// Near an end, an output's taps are moved inside as a whole. Those that it gains weigh nothing.
INLINE int64_t taps_inside(struct sampling s) { return lesser(s.taps, s.inputs); }
INLINE int64_t first_tap(struct sampling s, int64_t output) {
    return lesser(greater(place_of(s, output).tap, 0), s.inputs - taps_inside(s));
}

// The inputs that some neighbouring outputs read.
INLINE struct span inputs_under(struct sampling s, struct span outputs) {
    return between(first_tap(s, outputs.first), first_tap(s, end_of(outputs) - 1) + taps_inside(s));
}

// The filter's value for the taps with these numbers, of outputs whose places have `past`. It is in
// proportion to their weights.
INLINE realv filter_at(struct sampling s, const exactv *taps, const exactv *past) {
    const exactv offset = *taps * (EXACT)s.unit + (EXACT)(s.unit - s.radius) - *past;
    const exactv distance = (offset ^ SIGN_OF(offset)) - SIGN_OF(offset);
    const realv to_end = OF_REAL(at_least)(TO_REAL((EXACT)s.radius - distance), splat(0));
    if (s.filter == LINEAR) return to_end;
    if (s.filter == AREA) return OF_REAL(at_most)(to_end, splat(lesser(s.width, s.unit)));
    const real scale = (real)1 / s.width, a = s.coefficient;
    const realv x = TO_REAL(distance) * scale, to_two = to_end * scale;
    const realv to_one = TO_REAL((EXACT)s.width - distance) * scale;
    return to_one * OF_REAL(blend)(to_one > 0, 1 + x * (1 - (a + 2) * x), -a * to_two * to_two);
}

// Works out the weights of a vector of outputs. Lane i has output `first` + further[i], and `further`
// never falls. `start` gets each one's first tap, and `weights` a vector for each tap. A weight of zero
// is -0, which add_tap relies on.
INLINE void weigh(struct sampling s, int64_t first, const exactv *further, exactv *start,
                  realv *weights) {
    const struct place place = place_of(s, first);
    const int64_t taps = taps_inside(s);
    const exactv beyond = *further * (EXACT)s.step.past + (EXACT)place.past;
    const exactv carried = beyond / (EXACT)s.unit, past = beyond - carried * (EXACT)s.unit;
    exactv wanted = *further * (EXACT)s.step.tap + (EXACT)place.tap + carried, moved = {0};
    const int at_end = place.tap < 0 || wanted[LANES - 1] + s.taps > s.inputs;
    *start = wanted;
    if (at_end) {
        wanted = AT_LEAST(wanted, -s.taps), wanted = AT_MOST(wanted, s.inputs);
        *start = AT_LEAST(wanted, 0), *start = AT_MOST(*start, s.inputs - taps);
        moved = *start - wanted;
    }
    if (taps == 1) {
        weights[0] = splat(1);
        return;
    }
    realv total = {0};
    UNROLL(4)
    for (int tap = 0; tap < taps; tap++, moved += 1) total += weights[tap] = filter_at(s, &moved, &past);
    if (at_end) {
        realv before = {0}, after = {0};
        for (exactv tap = {0}; s.repeats_ends && tap[0] < s.taps; tap += 1) {
            const realv weight = filter_at(s, &tap, &past);
            before += OF_REAL(blend)(TO_REAL(wanted + tap) < 0, weight, splat(0));
            after += OF_REAL(blend)(TO_REAL(wanted + tap - (EXACT)s.inputs) >= 0, weight, splat(0));
        }
        const real_bits is_lost = total + before + after == 0, is_early = TO_REAL(wanted) < 0;
        weights[0] += OF_REAL(blend)(is_lost & is_early, splat(1), before);
        weights[taps - 1] += OF_REAL(blend)(is_lost & ~is_early, splat(1), after);
        total = splat(0);
        for (int tap = 0; tap < taps; tap++) total += weights[tap];
    }
    UNROLL(4)
    for (int tap = 0; tap < taps; tap++) {
        const realv weight = weights[tap] / total;
        weights[tap] = OF_REAL(blend)(weight == 0, splat(-0.0), weight);
    }
}

// Works out the first taps and the weights of `outputs`, a vector of them at a time.
INLINE void weigh_outputs(struct sampling s, struct span outputs, int64_t *starts, real *weights) {
    for (int64_t at = 0; at < outputs.count; at += LANES) {
        exactv further = {EACH_LANE(ITSELF)}, start;
        further = AT_MOST(further, outputs.count - 1 - at);
        weigh(s, outputs.first + at, &further, &start, (realv *)&weights[at * taps_inside(s)]);
        for (int lane = 0; lane < LANES; lane++) starts[at + lane] = start[lane];
    }
}

// Finds a weight of output number `at` among those that weigh_outputs wrote.
INLINE real weight_of(struct sampling s, const real *weights, size_t at, int tap) {
    return weights[(at / LANES * taps_inside(s) + tap) * LANES + at % LANES];
}

// add_tap gives sum + weight * x, where a weight of zero leaves the sum as it is even if x is not
// finite. Its mask comes from lanes_that_weigh.
#if VECTOR_BYTES == 64
typedef u16 tap_mask;
INLINE tap_mask lanes_that_weigh(realv weight) {
    tap_mask mask;
    __asm__("vcmpneq" OF_REAL(SUFFIX) " %2, %1, %0" : "=Yk"(mask) : "v"(weight), "v"(splat(0)));
    return mask;
}
INLINE realv add_tap(realv sum, realv weight, tap_mask mask, realv x) {
    __asm__("vfmadd231" OF_REAL(SUFFIX) " %3, %1, %0%{%2%}" : "+v"(sum) : "v"(weight), "Yk"(mask), "v"(x));
    return sum;
}
#else
typedef real_bits tap_mask;
INLINE tap_mask lanes_that_weigh(realv weight) { return weight != 0; }
INLINE realv add_tap(realv sum, realv weight, tap_mask mask, realv x) {
    return OF_REAL(fma)(weight, (realv)((real_bits)x & mask), sum);
}
#endif

// pixelv is just wide enough for a pixel's channels, so unlike a whole vector it seldom spans two cache
// lines. add_pixel adds the pixel at p to a sum, times a weight.
#if defined PIXEL_BYTES && VECTOR_BYTES > 16
typedef real pixelv VECTOR(PIXEL_BYTES);
INLINE pixelv add_pixel(pixelv sum, real weight, const real *p) {
    const pixelv weights = weight - (pixelv){0}, x = UNALIGNED(pixelv, p);
    __asm__("vfmadd231" OF_REAL(SUFFIX) " %2, %1, %0" : "+" REGISTER(sum) : REGISTER(weights), REGISTER_OR_MEMORY(x));
    return sum;
}
#else
typedef realv pixelv;
INLINE pixelv add_pixel(pixelv sum, real weight, const real *p) {
    return OF_REAL(fma)(splat(weight), read_vector(p), sum);
}
#endif

// Lane i takes p[wanted[i]], which lies within the first few vectors from p.
INLINE realv pick(const real *p, intv wanted, int vectors) { return OF_REAL(pick_near)(p, wanted, vectors); }
