/* The index arithmetic, and the irregular loads and stores, that every kernel family shares. Include it
   after the SIMD layer. */
#ifndef SKETCH_KERNEL_H
#define SKETCH_KERNEL_H

#include <stddef.h>

#define PRAGMA(text) _Pragma(#text)
#define UNROLL(times) PRAGMA(GCC unroll times)
/* Declares a length or a stride that is fixed when the kernel is compiled. */
#define SIZE static const int64_t

/* Starts to fetch a line into the second-level cache. Any address will do: it never faults. */
#define FETCH_AHEAD(base, bytes) __builtin_prefetch((const void *)((size_t)(base) + (bytes)), 0, 2)

/* Repeats the statement that follows for each of VECTORS vectors v. `place` is the coordinate of that
   vector, and starts at `first`. */
#define EACH_VECTOR(place) UNROLLED for (int64_t v = 0, place = first; v < VECTORS; v++, place += LANES)

INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

/* These divide by a member of `struct sizes`, by multiplying by the member NAME_inverse, which is 2^63
   over it, rounded up. That is exact while both numbers are below 2^31, and unlike a division the
   compiler may move it out of a loop. */
#define QUOTIENT(x, member) quotient_by(x, member##_inverse)
#define REMAINDER(x, member) ((int64_t)(x) - QUOTIENT(x, member) * member)
INLINE int64_t quotient_by(uint64_t x, uint64_t inverse) { return (unsigned __int128)(2 * x) * inverse >> 64; }

/* Neighbouring positions along one axis. */
struct span {
    int64_t first, count;
};

INLINE int is_within(int64_t at, struct span span) { return (uint64_t)(at - span.first) < (uint64_t)span.count; }
INLINE struct span between(int64_t first, int64_t end) { return (struct span){first, end - first}; }
/* What is left of `all` after its first n positions. */
INLINE struct span after(struct span all, int64_t n) { return (struct span){all.first + n, all.count - n}; }
INLINE int64_t end_of(struct span all) { return all.first + all.count; }

/* The number of a position among those that are not `inside`. */
INLINE int64_t among_edges(int64_t at, struct span inside) { return at < inside.first ? at : at - inside.count; }

/* One axis that a window slides along. Its positions make up a grid, which has one position for each
   output unless it is of a transposed convolution. */
struct axis {
    int64_t inputs, outputs; /* its lengths */
    int64_t size, gap;       /* a window's taps, and the distance between their inputs */
    int64_t input_step;      /* inputs from one position of the grid to the next */
    int64_t output_step;     /* outputs at each position */
};

/* The outputs at some positions of the grid. */
INLINE struct span outputs_of(struct axis axis, struct span grid)
{
    const int64_t first = grid.first * axis.output_step;
    return (struct span){first, lesser(grid.count * axis.output_step, axis.outputs - first)};
}

/* How many lanes of the vector that starts at x lie in a row of `length` elements.
   x is a multiple of LANES where it is negative. */
INLINE int lanes_within(int64_t x, int64_t length)
{
    return x < 0 || x >= length ? 0 : (int)lesser(LANES, length - x);
}

#include "taps.h"

/* The taps of window `index`, among `outputs` windows that cover `length` elements between them. */
INLINE struct taps adaptive_taps(int64_t index, int64_t outputs, int64_t length)
{
    if (outputs <= INT64_MAX / 2 / length) {
        const size_t first = (size_t)index * length / outputs;
        const size_t end = ((size_t)(index + 1) * length + outputs - 1) / outputs;
        return (struct taps){first, end - first, 0};
    }
    const int64_t first = (__int128)index * length / outputs;
    const int64_t end = ((__int128)(index + 1) * length + outputs - 1) / outputs;
    return (struct taps){first, end - first, 0};
}

/* Taps of one axis that a contraction packs as one piece of a panel. An axis has several such groups
   where its taps lie far apart. */
struct tap_group {
    int64_t offset; /* the input that its first tap meets */
    int64_t halo;   /* how much further its last tap lies */
    int64_t place;  /* where it starts in the panel */
};

/* Casts a number to the integer type of a lane. */
#define LANE_OF(value) ((__typeof__(lane_numbers()[0]))(value))

/* Given two values and their places, picks the place of their `extreme`. A NaN wins, and of two equal
   values the lesser place does. */
#define FIRST_PLACE(T, extreme, x, y, x_place, y_place) ({                                  \
    const __auto_type x_ = (x);                                                            \
    const __auto_type y_ = (y);                                                            \
    const __auto_type best_ = extreme(x_, y_);                                             \
    const T##v of_x_ = select_##T(AS_MASK((x_ == best_) | IS_NAN(x_)), x_place, y_place);  \
    const T##v of_y_ = select_##T(AS_MASK((y_ == best_) | IS_NAN(y_)), y_place, x_place);  \
    minimum_##T(of_x_, of_y_);                                                             \
})
#define IS_NAN(v) ({ const __auto_type same_ = (v); (v) != same_; })
#define AS_MASK(comparison) __builtin_convertvector(comparison, b8v)

/* Loads p[0], p[-1], and so on, into the first n lanes. */
#define LOAD_REVERSED(T, p, n) \
    permute_##T(load_##T((p) - ((n) - 1), n), (LANE_OF((n) - 1) - lane_numbers()) & (LANES - 1))

/* Loads every `stride`th element from p on, for a small constant stride. */
#define LOAD_STRIDED(T, p, stride, n) ({                                                   \
    const intv wanted_ = lane_numbers() * stride;                                          \
    T##v lanes_ = {0};                                                                     \
    UNROLL(4)                                                                              \
    for (int part_ = 0; part_ < stride; part_++) {                                         \
        const int count_ = lanes_within(part_ * LANES, ((n) - 1) * stride + 1);            \
        const b8v here_ = lane_numbers() >= LANE_OF((part_ * LANES + stride - 1) / stride); \
        if (count_) {                                                                      \
            const T##v loaded_ = load_##T((p) + part_ * LANES, count_);                    \
            lanes_ = select_##T(here_, permute_##T(loaded_, wanted_ & (LANES - 1)), lanes_); \
        }                                                                                  \
    }                                                                                      \
    lanes_;                                                                                \
})

/* Loads p[wanted[i]] into lane i. All lie among `count` elements, which `pieces` vectors cover.
   `is_whole` promises that `count` is at least LANES. */
#define LOAD_PIXELS(T, p, count, is_whole, pieces, wanted) ({                              \
    const int64_t count_ = (count), each_ = (is_whole) ? LANES : lesser(count_, LANES);    \
    const uintv wanted_ = (uintv)(wanted);                                                 \
    T##v lanes_ = {0};                                                                     \
    UNROLL(4)                                                                              \
    for (int piece_ = 0; piece_ < pieces; piece_++) {                                      \
        const int64_t from_ = piece_ ? lesser(piece_ * LANES, count_ - each_) : 0;         \
        const intv within_ = (intv)(wanted_ - (uint_lane)from_) & (LANES - 1);             \
        const T##v moved_ = permute_##T(load_##T((p) + from_, each_), within_);            \
        lanes_ = piece_ ? select_##T(wanted_ >= (uint_lane)(piece_ * LANES), moved_, lanes_) : moved_; \
    }                                                                                      \
    lanes_;                                                                                \
})

/* Lane i takes element pixel[i] of plane[i], out of the first `pixels` of a few planes. */
#define LOAD_INTERLEAVED(T, p, planes, plane_stride, pixels, pixel, plane) ({              \
    T##v lanes_ = {0};                                                                     \
    UNROLL(4)                                                                              \
    for (int64_t plane_ = 0; plane_ < planes; plane_++) {                                     \
        const T##v loaded_ = load_##T((p) + plane_ * plane_stride, pixels);                \
        lanes_ = select_##T(plane == LANE_OF(plane_), permute_##T(loaded_, pixel), lanes_); \
    }                                                                                      \
    lanes_;                                                                                \
})

/* The reverse: lane i is element x + i of a row of pixels, and goes to its channel's plane. */
#define STORE_INTERLEAVED(T, p, planes, plane_stride, x, value, n) ({                      \
    UNROLL(4)                                                                              \
    for (size_t first_ = 0; first_ < planes; first_++) {                                   \
        const intv wanted_ = (lane_numbers() * planes + LANE_OF(first_)) & (LANES - 1);    \
        const int64_t at_ = (int64_t)((x + first_) % planes) * plane_stride + (x + first_) / planes; \
        if (first_ < (size_t)(n))                                                          \
            store_##T((p) + at_, permute_##T(value, wanted_), ((n) - first_ + planes - 1) / planes); \
    }                                                                                      \
})

/* Stores n pixels, given a vector of each of their channels. */
#define STORE_WOVEN(T, p, n, ...) ({                                                       \
    const T##v channels_[] = {__VA_ARGS__};                                                \
    enum { COUNT_ = sizeof channels_ / sizeof *channels_ };                                \
    UNROLL(4)                                                                              \
    for (int part_ = 0; part_ < COUNT_; part_++) {                                         \
        const uintv element_ = (uintv)lane_numbers() + (uint_lane)(part_ * LANES);         \
        const intv pixel_ = (intv)(element_ / (uint_lane)COUNT_);                          \
        T##v lanes_ = permute_##T(channels_[0], pixel_);                                   \
        UNROLL(3)                                                                          \
        for (int c_ = 1; c_ < COUNT_; c_++)                                                \
            lanes_ = select_##T(element_ % (uint_lane)COUNT_ == (uint_lane)c_, permute_##T(channels_[c_], pixel_), lanes_); \
        const int count_ = lanes_within(part_ * LANES, (n) * COUNT_);                      \
        if (count_)                                                                        \
            store_##T((p) + part_ * LANES, lanes_, count_);                                \
    }                                                                                      \
})

/* These load and store one lane at a time, for elements that lie in no regular pattern. The expression
   `element` may use the variable `lane`. */
#define GATHER(T, element, n) ({                         \
    T lanes_[LANES] = {0};                               \
    for (size_t lane = 0; lane < (size_t)(n); lane++)    \
        lanes_[lane] = element;                          \
    load_##T(lanes_, LANES);                             \
})

#define SCATTER(T, element, value, n) ({                 \
    T lanes_[LANES];                                     \
    store_##T(lanes_, value, LANES);                     \
    for (size_t lane = 0; lane < (size_t)(n); lane++)    \
        element = lanes_[lane];                          \
})

#endif
