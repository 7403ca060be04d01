/* What pipelines of filters share. Include it after kernel.h. */
#ifndef SKETCH_FILTERS_H
#define SKETCH_FILTERS_H

/* These return the index of the element that stands at `at`, which may lie outside an axis of
   `length`. There is one for each of numpy.pad's modes. */
INLINE int64_t edge_source(int64_t at, int64_t length) { return lesser(greater(at, 0), length - 1); }

INLINE int64_t wrap_source(int64_t at, int64_t length)
{
    if (at < -length || at >= 2 * length) at %= length;
    return at < 0 ? at + length : at >= length ? at - length : at;
}

INLINE int64_t symmetric_source(int64_t at, int64_t length)
{
    const int64_t phase = wrap_source(at, 2 * length);
    return lesser(phase, 2 * length - 1 - phase);
}

INLINE int64_t reflect_source(int64_t at, int64_t length)
{
    const int64_t period = greater(2 * length - 2, 1), phase = wrap_source(at, period);
    return lesser(phase, period - phase);
}

/* These say which element stands `out` + 1 places beyond one end of an axis. They return how far in
   from that end it lies, or -1 for a constant. */
INLINE int64_t constant_inward(int64_t out, int64_t length) { return -1; }
INLINE int64_t edge_inward(int64_t out, int64_t length) { return 0; }
INLINE int64_t wrap_inward(int64_t out, int64_t length) { return wrap_source(-1 - out, length); }

INLINE int64_t symmetric_inward(int64_t out, int64_t length)
{
    return __builtin_expect(out < length, 1) ? out : symmetric_source(-1 - out, length);
}

INLINE int64_t reflect_inward(int64_t out, int64_t length)
{
    return __builtin_expect(out + 1 < length, 1) ? out + 1 : reflect_source(-1 - out, length);
}

/* Fills `count` pixels of a border. They lie in `direction` from `end`, the first or last pixel of a
   row that has so many `pixels`. */
#define FILL_BORDER(end, direction, pixels, channels, count, mode, fill)                 \
    for (int64_t out_ = 0, pixels_ = (pixels); out_ < (count); out_++) {                 \
        const int64_t in_ = mode##_inward(out_, pixels_);                                \
        UNROLL(4)                                                                        \
        for (int64_t channel_ = 0; channel_ < (channels); channel_++)                    \
            (end)[direction * (out_ + 1) * (channels) + channel_] =                      \
                in_ < 0 ? fill : (end)[-(direction) * in_ * (channels) + channel_];      \
    }
#define FILL_BEFORE(row, pixels, channels, ...) FILL_BORDER(row, -1, pixels, channels, __VA_ARGS__)
#define FILL_AFTER(row, pixels, channels, ...) \
    FILL_BORDER((row) + ((pixels) - 1) * (channels), 1, pixels, channels, __VA_ARGS__)

/* The vector that starts at lane `first` of `a` and goes on into `b`. */
#define LANES_FROM(first, a, b) ({ enum { FIRST_ = first }; SHUFFLE(a, b, EACH_LANE(FROM_FIRST)); })
#define FROM_FIRST(i) (FIRST_ + (i))

/* Makes the compiler load each of an array of pointers when it is needed. With more pointers than
   registers, that is quicker than the spilling that it would choose. */
#define LEAVE_IN_MEMORY(pointers) __asm__ volatile("" : "+r"(pointers))

/* Takes the fastest coordinate off `item`, and returns that tile's span. The last runs to the axis's end. */
INLINE struct span next_tile(int64_t *item, int64_t tiles, int64_t step, int64_t extent)
{
    const int64_t tile = *item % tiles;
    *item /= tiles;
    return between(tile * step, tile == tiles - 1 ? extent : (tile + 1) * step);
}

/* As x goes through `all`, (share_of(...) + x) / shares goes through one of its so many equal shares. */
INLINE int64_t share_of(struct span all, int share, int shares) { return all.first * (shares - 1) + share * all.count; }

enum { ANY_PERIOD, POWER_OF_TWO };
enum { DOES_NOT_WRAP, WRAPS };

/* Returns the slot in which a ring keeps a band. A period that is a power of two needs no division.
   If the axis wraps, its first bands have slots of their own. */
INLINE int64_t slot_of(size_t band, size_t period, int is_power_of_two, int wraps)
{
    return (is_power_of_two ? band & (period - 1) : band % period) + (wraps && band >= period ? period : 0);
}

/* A T_fullv holds as many integers of type T as fit a register, whatever the kernel's LANES is. */
#define FULL_LANES(T) (int)(VECTOR_BYTES / sizeof(T))
#define DEFINE_FULL(T)                                                          \
    typedef T T##_fullv VECTOR(VECTOR_BYTES);                                   \
    INLINE T##_fullv load_##T##_full(const T *p, int n) {                       \
        if (n == FULL_LANES(T)) return UNALIGNED(T##_fullv, p);                 \
        T##_fullv v;                                                            \
        read_part(&v, VECTOR_BYTES, p, n * sizeof(T), sizeof(T));               \
        return v;                                                               \
    }                                                                           \
    INLINE void store_##T##_full(T *p, T##_fullv v, int n) {                    \
        if (n == FULL_LANES(T)) UNALIGNED(T##_fullv, p) = v;                    \
        else write_part(p, &v, VECTOR_BYTES, n * sizeof(T), sizeof(T));         \
    }

#ifndef DEFINE_FULL_EXTREME
#define IS_BEYOND_minimum <
#define IS_BEYOND_maximum >
#define DEFINE_FULL_EXTREME(T, name, extreme, sign, bits)                       \
    INLINE T##_fullv name##_##T##_full(T##_fullv a, T##_fullv b) {              \
        return BLEND((T##_fullv)(a IS_BEYOND_##name b), a, b);                  \
    }
#endif

#define DEFINE_FULL_WITH_EXTREMES(T, sign, bits)                                \
    DEFINE_FULL(T)                                                              \
    __attribute__((unused)) DEFINE_FULL_EXTREME(T, minimum, "min", sign, bits)  \
    __attribute__((unused)) DEFINE_FULL_EXTREME(T, maximum, "max", sign, bits)
DEFINE_FULL_WITH_EXTREMES(b8, "u", 8)
DEFINE_FULL_WITH_EXTREMES(u8, "u", 8)
DEFINE_FULL_WITH_EXTREMES(i8, "s", 8)
DEFINE_FULL_WITH_EXTREMES(u16, "u", 16)
DEFINE_FULL_WITH_EXTREMES(i16, "s", 16)
DEFINE_FULL_WITH_EXTREMES(u32, "u", 32)
DEFINE_FULL_WITH_EXTREMES(i32, "s", 32)
DEFINE_FULL(u64)
DEFINE_FULL(i64)

/* With the magnitude of a negative float flipped, its bits order as a signed integer. */
#define DEFINE_ORDER_KEY(F, I, bits)                                            \
    INLINE F##_bits flipped_##F(F##_bits v) {                                   \
        return v ^ ((v >> (bits - 1)) & INT##bits##_MAX);                       \
    }                                                                           \
    INLINE I##v order_key_##F(F##v v) {                                         \
        return __builtin_convertvector(flipped_##F((F##_bits)v), I##v);         \
    }                                                                           \
    INLINE F##v from_order_key_##I(I##v v) {                                    \
        return (F##v)flipped_##F(__builtin_convertvector(v, F##_bits));         \
    }
#if LANE_BITS >= 32
DEFINE_ORDER_KEY(f32, i32, 32)
#endif
#if LANE_BITS == 64
DEFINE_ORDER_KEY(f64, i64, 64)
#endif

#endif
